//! What goes over the wire.

use percent_encoding::percent_decode_str;

use super::*;

#[tokio::test]
async fn an_item_is_by_default_a_post_of_its_own_json() {
    let server = Server::always(created()).await;
    open(&server.http("/pay")).send(ITEM).await;
    let Seen { line, headers, body } = server.last();
    assert_eq!((&*line, &*body), ("POST /pay", ITEM.body));
    assert_eq!((&*headers["idempotency-key"], &*headers["content-type"]), ("id-1", "application/json"));
}

#[tokio::test]
async fn the_method_headers_and_body_can_all_be_set() {
    let server = Server::always(created()).await;
    let http = Http {
        method: Method::Put,
        idempotency_header: None,
        body: template(r#"{"ref":"{{ idempotency_key }}","order":"{{ body }}"}"#),
        ..server.http("/pay/{{ idempotency_key }}").header("X-Memo", "to {{ body.payee | default('nobody') }}")
    };
    open(&http).send(Outgoing { body: r#"{"payee":"Acme","amount":12345678901234567.10}"#, ..ITEM }).await;
    let Seen { line, headers, body } = server.last();
    assert_eq!((&*line, &*headers["x-memo"], headers.get("idempotency-key")), ("PUT /pay/id-1", "to Acme", None));
    assert_eq!(body, r#"{"ref":"id-1","order":{"payee":"Acme","amount":12345678901234567.10}}"#);
}

#[tokio::test]
async fn a_form_nests_with_brackets() {
    let server = Server::always(created()).await;
    let client = open(&Http { format: BodyFormat::Form, ..server.http("/") });
    let body = r#"{"amount":0.10,"memo":"a&b=c 값","none":null,"meta":{"ok":true},"lines":[{"id":1},{"id":2}]}"#;
    client.send(Outgoing { body, ..ITEM }).await;
    assert_eq!(server.last().headers["content-type"], "application/x-www-form-urlencoded");
    assert_eq!(
        server.last().body,
        "amount=0.10&memo=a%26b%3Dc+%EA%B0%92&meta%5Bok%5D=true&lines%5B0%5D%5Bid%5D=1&lines%5B1%5D%5Bid%5D=2"
    );
    assert_reply(&client.send(Outgoing { body: "[1]", ..ITEM }).await, NOT_APPLIED, "must be a map");
}

#[tokio::test]
async fn a_lookup_by_post_shares_the_headers_but_not_the_idempotency_key() {
    let server = Server::always(reply(200, &[], "{}")).await;
    let mut lookup = Lookup::new(server.url.clone() + "/ask", "response.status == 200", "false").unwrap();
    lookup.body = template(r#"{"ref":"{{ idempotency_key }}"}"#);
    lookup.headers.insert("x-api".to_owned(), "ask".into());
    let http = server.http("/").header("X-Api", "pay").header("X-Account", "{{ body.payee }}").lookup(lookup);
    assert_reply(&open(&http).lookup(ITEM).await, Finding::Delivered, "200");
    let Seen { line, headers, body } = server.last();
    assert_eq!((&*line, &*body), ("POST /ask", r#"{"ref":"id-1"}"#));
    assert_eq!((&*headers["x-api"], &*headers["x-account"], headers.get("idempotency-key")), ("ask", "Acme", None));
}

#[tokio::test]
async fn any_key_arrives_whole_in_the_path_the_query_and_a_header() {
    let server = Server::always(created()).await;
    let client = open(&server.http("/{{ key }}/pay?k={{ key }}").header("X-Key", "{{ key }}"));
    for key in
        ["정산/㈜가나 💸", "a/../b?c=d&e#f", "%2e%2e", "...", "@x:1\\", " a+b ", "a\r\nX-More: 1", "{{ key }}", "\0"]
    {
        assert_reply(&client.send(Outgoing { key, ..ITEM }).await, Outcome::Delivered, "");
        let Seen { line, headers, .. } = server.last();
        let (path, query) = line.strip_prefix("POST /").unwrap().split_once("/pay?k=").unwrap();
        assert!(!path.contains(['/', '?']) && !query.contains(['&', '+']) && headers["x-key"].is_ascii(), "{line}");
        for sent in [path, query, headers["x-key"].trim()] {
            assert_eq!(percent_decode_str(sent).decode_utf8().unwrap(), key);
        }
    }
}

#[tokio::test]
async fn a_value_that_would_vanish_from_the_path_is_never_sent() {
    let server = Server::always(created()).await;
    let lookup = Lookup::new(server.url.clone() + "/transfers/{{ key }}", "false", "true").unwrap();
    let client = open(&server.http("/accounts/{{ key }}/pay").lookup(lookup));
    for key in [".", "..", ""] {
        assert_reply(&client.send(Outgoing { key, ..ITEM }).await, NOT_APPLIED, "whole segment");
        assert_reply(&client.lookup(Outgoing { key, ..ITEM }).await, Finding::Unknown, "whole segment");
    }
    assert_reply(&client.send(Outgoing { key: &"a".repeat(70_000), ..ITEM }).await, NOT_APPLIED, "cannot be built");
    assert!(server.seen().is_empty());
    open(&server.http("/v{{ key }}?k={{ key }}")).send(Outgoing { key: "..", ..ITEM }).await;
    assert_eq!(server.last().line, "POST /v..?k=..");
}

/// A test cannot set its own environment, so this one runs another in a process that has a proxy.
#[tokio::test]
async fn loopback_is_never_proxied() {
    let proxy = Server::always(reply(502, &[], "")).await;
    let output = tokio::process::Command::new(std::env::current_exe().unwrap())
        .arg("an_item_is_by_default_a_post_of_its_own_json")
        .envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &proxy.url)))
        .envs(["NO_PROXY", "no_proxy"].map(|name| (name, "")))
        .output();
    assert!(String::from_utf8(output.await.unwrap().stdout).unwrap().contains("ok. 1 passed"));
    assert!(proxy.seen().is_empty());
    for (host, is_loopback) in
        [("localhost", true), ("[::1]", true), ("localhost.example", false), ("192.0.2.1", false)]
    {
        assert_eq!(address::is_loopback(&format!("http://{host}").parse().unwrap()), is_loopback, "{host}");
    }
}
