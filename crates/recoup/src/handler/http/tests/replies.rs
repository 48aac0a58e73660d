//! What each reply, and each lack of one, comes to.

use recoup_bank::{Bank, Behaviour, Fault};
use tokio::net::TcpSocket;

use super::*;

const HTML: &str = "content-type: text/html";
const JSON: &str = "content-type: application/json";

fn at_bank(bank: &Bank) -> Client {
    let mut lookup = Lookup::new(
        bank.url() + "/transfers/{{ idempotency_key }}",
        "response.status == 200 and response.json.state == 'paid' and response.json.amount == body.amount",
        "response.status == 404 and response.json.code == 'NO_SUCH_TRANSFER'",
    )
    .unwrap();
    lookup.accepted = when("response.status == 200 and response.json.state == 'pending'");
    let mut http = paying(&(bank.url() + "/transfers")).lookup(lookup);
    http.outcomes.accepted = when("response.status == 202");
    open(&http)
}

#[tokio::test]
async fn each_fault_of_the_bank_is_judged_after_one_request_on_a_used_connection() {
    let throttled = Outcome::NotApplied { retry_after: Some(Duration::from_secs(7)) };
    for (fault, outcome, words, finding) in [
        (Fault::DropAfterPaying, Outcome::Unknown, "no reply: connection closed", Finding::Delivered),
        (Fault::DropBeforePaying, Outcome::Unknown, "no reply: connection closed", Finding::Absent),
        (Fault::ErrorAfterPaying, Outcome::Unknown, "500", Finding::Delivered),
        (Fault::Unavailable, Outcome::Unknown, "503", Finding::Absent),
        (Fault::Html, Outcome::Unknown, "web page", Finding::Delivered),
        (Fault::Huge, Outcome::Unknown, "1 MiB", Finding::Delivered),
        (Fault::CutShort, Outcome::Unknown, "cut short", Finding::Delivered),
        (Fault::Throttle, throttled, "SLOW_DOWN", Finding::Absent),
        (Fault::Refuse, Outcome::Refused, "ACCOUNT_CLOSED", Finding::Absent),
        (Fault::Accept, Outcome::Accepted, "202", Finding::Accepted),
    ] {
        let behaviour = Behaviour { retry_after: Some(7), settle: TIMEOUT, ..Behaviour::default() };
        let bank = Bank::start(behaviour.script("Acme", [fault])).unwrap();
        let client = at_bank(&bank);
        let first = Outgoing { idempotency_key: "id-0", body: r#"{"payee":"First","amount":1}"#, ..ITEM };
        assert_reply(&client.send(first).await, Outcome::Delivered, "paid");
        assert_reply(&client.send(ITEM).await, outcome, words);
        assert_eq!(bank.requests().len(), 2, "{fault:?}");
        assert_reply(&client.lookup(ITEM).await, finding, "");
    }
}

#[tokio::test]
async fn a_reply_that_never_ends_gives_no_verdict() {
    let bank = Bank::start(Behaviour::default().always("Acme", Fault::Endless)).unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(300), at_bank(&bank).send(ITEM)).await.is_err());
}

#[tokio::test]
async fn connections_that_the_server_closes_never_cause_a_repeat() {
    // The server gives no warning, so some requests cross its closing.
    let server = Server::always("HTTP/1.1 201 X\r\nContent-Length: 0\r\n\r\n".to_owned()).await;
    let client = open(&server.http("/"));
    for number in 0..200 {
        let id = number.to_string();
        let verdict = client.send(Outgoing { idempotency_key: &id, ..ITEM }).await.verdict;
        let times = server.seen().iter().filter(|seen| seen.headers["idempotency-key"] == id).count();
        assert!(matches!((verdict, times), (Outcome::Delivered, 1) | (Outcome::Unknown, 0)), "{verdict:?} {times}");
    }
}

#[tokio::test]
async fn the_status_decides_where_no_condition_holds() {
    let page = "<html><body>Try later</body></html>";
    for (answer, outcome) in [
        (reply(201, &[JSON], ""), Outcome::Delivered),
        (reply(201, &[HTML], "OK"), Outcome::Delivered),
        (reply(201, &[HTML], r#"{"memo":"<b>"}"#), Outcome::Delivered),
        (reply(201, &[JSON], "\u{feff}{}"), Outcome::Delivered),
        (reply(200, &[], "{}"), Outcome::Unknown),
        (reply(307, &["location: /again"], ""), Outcome::Unknown),
        (reply(400, &[], "{}"), Outcome::Refused),
        (reply(401, &[], "{}"), NOT_APPLIED),
        (reply(403, &[], "{}"), NOT_APPLIED),
        (reply(408, &[], "{}"), Outcome::Unknown),
        (reply(409, &[], "{}"), Outcome::Unknown),
        (reply(503, &["retry-after: 5"], "{}"), Outcome::UnknownAndBusy(Duration::from_secs(5))),
        (reply(201, &[HTML], "<p>Signed out"), Outcome::Unknown),
        (reply(201, &[], page), Outcome::Unknown),
        (reply(403, &[HTML], page), Outcome::Unknown),
        (reply(404, &[HTML], page), Outcome::Unknown),
        (reply(401, &[HTML], page), NOT_APPLIED),
        (reply(429, &[HTML], page), NOT_APPLIED),
        (format!("HTTP/1.1 201 X\r\n{JSON}\r\n\r\n{{\"state\":"), Outcome::Unknown),
        ("220 mail ready\r\n".to_owned(), Outcome::Unknown),
    ] {
        let server = Server::always(answer.clone()).await;
        assert_eq!(open(&server.http("/")).send(ITEM).await.verdict, outcome, "{answer}");
        assert_eq!(server.seen().len(), 1, "{answer}");
    }
}

#[tokio::test]
async fn conditions_read_a_code_inside_the_reply() {
    for (status, body, outcome, words) in [
        (200, r#"{"code":"OK"}"#, Outcome::Delivered, "200"),
        (200, r#"{"code":"BUSY"}"#, NOT_APPLIED, "BUSY"),
        (200, r#"{"code":"CLOSED"}"#, Outcome::Refused, "CLOSED"),
        (400, r#"{"code":"ALREADY_PAID"}"#, Outcome::Unknown, "ALREADY_PAID"),
        (200, r#"{"code":"BOTH"}"#, Outcome::Unknown, "both `delivered` and `retry` hold"),
        (400, r#"{"kode":"OK"}"#, Outcome::Unknown, "unknown attribute `code`"),
        (400, "a\0b", Outcome::Unknown, "a b"),
    ] {
        let server = Server::always(reply(status, &["X-Id: 1", "x-id: 2", "set-cookie: s=1"], body)).await;
        let mut http = server.http("/");
        http.outcomes = Outcomes {
            delivered: when("response.json.code in ['OK', 'BOTH'] and response.headers['x-id'] == '1, 2'"),
            retry: when("response.json.code in ['BUSY', 'BOTH']"),
            refused: when("'CLOSED' in response.text"),
            unknown: when("response.json.code == 'ALREADY_PAID'"),
            accepted: None,
        };
        let reply = open(&http).send(ITEM).await;
        assert_reply(&reply, outcome, words);
        assert_eq!(reply.response.get("text"), Some(&body.into()));
        assert_eq!(reply.response.get("headers").unwrap().get("set-cookie"), None);
    }
}

#[tokio::test]
async fn retry_after_is_seconds_or_a_date_on_the_providers_clock() {
    let now = "date: Sun, 06 Nov 1994 08:49:00 GMT";
    for (wait, seconds) in [
        ("120", Some(120)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", None),
        ("-1", None),
        ("soon", None),
    ] {
        let server = Server::always(reply(429, &[now, &format!("retry-after: {wait}")], "")).await;
        let retry_after = seconds.map(Duration::from_secs);
        assert_reply(&open(&server.http("/")).send(ITEM).await, Outcome::NotApplied { retry_after }, "429");
    }
}

#[tokio::test]
async fn a_lookup_that_fails_is_never_absent_however_loose_the_condition() {
    let failures = [301, 401, 403, 429, 500].map(|status| (reply(status, &[], "{}"), Finding::Unknown));
    let others = [(reply(404, &[HTML], "<h1>Not found"), Finding::Unknown), (reply(404, &[], "{}"), Finding::Absent)];
    for (answer, finding) in failures.into_iter().chain(others) {
        let server = Server::always(answer.clone()).await;
        let lookup = Lookup::new(server.url.clone() + "/{{ key }}", "response.status == 200", "response.status != 200");
        let client = open(&server.http("/").lookup(lookup.unwrap()));
        assert_eq!(client.lookup(ITEM).await.verdict, finding, "{answer}");
    }
}

#[tokio::test]
async fn a_refused_connection_is_not_applied() {
    // Bound and not listening, so that nobody else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let reply = open(&paying(&format!("http://{}/hook", socket.local_addr().unwrap()))).send(ITEM).await;
    assert_reply(&reply, NOT_APPLIED, "cannot connect: Connection refused");
    assert!(!reply.note.contains("hook"));
}
