//! Credentials, signatures, and keeping both out of what is stored.

use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join_all;

use super::*;

fn oauth2(token_url: &str) -> OAuth2 {
    OAuth2 {
        token_url: token_url.into(),
        client_id: "app".into(),
        client_secret: "s3:cret".into(),
        ..OAuth2::default()
    }
}

/// Issues `token-1`, `token-2` and so on.
async fn issuer(life: u32) -> Server {
    let count = AtomicU32::new(1);
    Server::start(move |_| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        reply(200, &[], &format!(r#"{{"access_token":"token-{number}","expires_in":{life}}}"#))
    })
    .await
}

#[tokio::test]
async fn fixed_credentials_go_in_the_authorization_header() {
    let server = Server::always(created()).await;
    let basic = Auth::Basic { username: "Aladdin".into(), password: "open sesame".into() };
    for (http, header) in [
        (server.http("/").auth(Auth::Bearer("abc".into())), "Bearer abc"),
        (server.http("/").auth(basic), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
        (paying(&server.url.replace("//", "//Aladdin:open%20sesame@")), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
    ] {
        open(&http).send(ITEM).await;
        assert_eq!(server.last().headers["authorization"], header);
    }
}

#[tokio::test]
async fn one_token_serves_all_requests_until_it_is_refused() {
    let tokens = issuer(3600).await;
    let server = Server::start(|seen| match &*seen.headers["authorization"] {
        "Bearer token-1" => reply(401, &[], "token-1 is revoked"),
        _ => created(),
    });
    let server = server.await;
    let settings = OAuth2 { scope: Some("pay read".to_owned()), ..oauth2(&tokens.url) };
    let client = open(&server.http("/").auth(Auth::OAuth2(settings)));
    assert_reply(&client.send(ITEM).await, NOT_APPLIED, "401 [secret] is revoked");
    for reply in join_all((0..20).map(|_| client.send(ITEM))).await {
        assert_reply(&reply, Outcome::Delivered, "");
    }
    assert_eq!((tokens.seen().len(), server.seen().len()), (2, 21));
    assert_eq!(tokens.last().body, "grant_type=client_credentials&scope=pay+read");
    assert_eq!(tokens.last().headers["authorization"], "Basic YXBwOnMzJTNBY3JldA==");
}

#[tokio::test]
async fn a_token_is_replaced_when_its_life_runs_out() {
    let (tokens, server) = (issuer(0).await, Server::always(created()).await);
    let settings = OAuth2 { client_auth: ClientAuth::Body, ..oauth2(&tokens.url) };
    let client = open(&server.http("/").auth(Auth::OAuth2(settings)));
    for token in ["Bearer token-1", "Bearer token-2"] {
        client.send(ITEM).await;
        assert_eq!(server.last().headers["authorization"], token);
    }
    assert_eq!(tokens.last().body, "grant_type=client_credentials&client_id=app&client_secret=s3%3Acret");
}

#[tokio::test]
async fn without_a_token_nothing_is_sent() {
    let server = Server::always(created()).await;
    for (answer, words) in [
        (reply(401, &[], r#"{"error":"invalid_client","error_description":"s3:cret?"}"#), "invalid_client [secret]?"),
        (reply(200, &[], r#"{"accessToken":"t"}"#), "200 with no `access_token`"),
        (String::new(), "no reply"),
    ] {
        let tokens = Server::always(answer).await;
        let client = open(&server.http("/").auth(Auth::OAuth2(oauth2(&tokens.url))));
        assert_reply(&client.send(ITEM).await, NOT_APPLIED, words);
        for reply in join_all((0..5).map(|_| client.send(ITEM))).await {
            assert_reply(&reply, NOT_APPLIED, words);
        }
        assert_eq!(tokens.seen().len(), 2, "those who wait share one failure");
    }
    let (silent, _listener) = Server::bind(|_| created()).await;
    let http = server.http("/").auth(Auth::OAuth2(oauth2(&silent.url)));
    let client = http.open(Path::new("."), Duration::from_secs(1)).unwrap();
    assert_reply(&client.send(ITEM).await, NOT_APPLIED, "within 400ms");
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn signatures_match_the_vectors_of_rfc_4231() {
    let server = Server::always(created()).await;
    let plain = Signing { message: "{{ body }}".to_owned(), ..Signing::new("Jefe") };
    let in_base64 = Signing {
        secret: "4a656665".into(),
        secret_encoding: Some(SignatureEncoding::Hex),
        encoding: SignatureEncoding::Base64,
        ..plain.clone()
    };
    for (signing, start) in [
        (plain.clone(), "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"),
        (in_base64, "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM="),
        (Signing { algorithm: HmacAlgorithm::Sha512, ..plain }, "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd6"),
    ] {
        let client = open(&Http { signing: Some(signing), ..server.http("/") });
        client.send(Outgoing { body: "what do ya want for nothing?", ..ITEM }).await;
        assert!(server.last().headers["x-signature"].starts_with(start), "{:?}", server.last());
    }
}

#[tokio::test]
async fn the_signature_covers_what_the_server_receives() {
    use aws_lc_rs::hmac;

    let server = Server::always(created()).await;
    let http = Http { signing: Some(Signing::new("k")), format: BodyFormat::Form, ..server.http("/pay?k={{ key }}") };
    open(&http).send(ITEM).await;
    let Seen { line, headers, body } = server.last();
    let message = format!("{}.{}.{body}", headers["x-timestamp"], line.replace(' ', "."));
    let signature = hex::decode(&headers["x-signature"]).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, b"k"), message.as_bytes(), &signature).unwrap();
}

#[tokio::test]
async fn no_secret_that_a_provider_echoes_is_kept() {
    let server = Server::start(|Seen { line, headers, body }| {
        let echo = serde_json::json!({ "code": headers["x-api-key"], "request": [line, headers, body] });
        let header = format!("x-echo: {}", headers["authorization"]);
        reply(400, &[&header], &echo.to_string().replace('/', "\\/").replace('+', "\\u002b"))
    });
    let server = server.await;
    let mut http = server
        .http("/hooks/path-HUSH-0123456789/{{ key }}?api_key=query%2BHUSH")
        .header("X-Api-Key", "header/+HUSH")
        .auth(Auth::Bearer("bearer-HUSH".into()));
    http.body = template(r#"{"password":"body-HUSH","customerKey":"customer_{{ body.amount }}"}"#);
    assert!(!format!("{http:?}").contains("HUSH"));
    for (condition, outcome) in
        [("response.json.code == 'x'", Outcome::Refused), ("response.json.code == 1", Outcome::Unknown)]
    {
        let reply = open(&http.clone().delivered(condition).unwrap()).send(ITEM).await;
        assert_reply(&reply, outcome, "[secret]");
        assert!(!format!("{reply:?}").contains("HUSH") && !reply.note.contains("127.0.0.1"), "{reply:?}");
        assert!(reply.response.get("json").unwrap().to_json().contains("customer_1250"), "{reply:?}");
    }
    let unscrubbed = http.delivered("response.json.code is startingwith('header')").unwrap();
    assert_eq!(open(&unscrubbed).send(ITEM).await.verdict, Outcome::Delivered);
}
