//! Events and alerts.

use super::*;
use crate::handler::{Event, Queue};

fn event(headers: Option<&str>) -> [Event; 1] {
    [Event {
        row: 1,
        id: "e-1".to_owned(),
        topic: "payout.sent".to_owned(),
        key: Some("가 1".to_owned()),
        payload: r#"{"id": 42}"#.into(),
        headers: headers.map(str::to_owned),
    }]
}

#[tokio::test]
async fn an_event_is_a_post_of_its_payload_with_its_headers() {
    let server = Server::always(reply(204, &[], "")).await;
    let client = open(&Http::new(server.url.clone() + "/{{ topic }}").header("X-Tenant", "ours"));
    let own = r#"{"X-Trace":"a%20é","x-try":2,"x-none":null,"webhook-id":"other","x-tenant":"theirs"}"#;
    assert_reply(&client.publish(Queue::Outbox, &event(Some(own))).await, Outcome::Delivered, "");
    let Seen { line, headers, body } = server.last();
    assert_eq!((&*line, &*body), ("POST /payout.sent", r#"{"id": 42}"#));
    let sent = ["webhook-id", "recoup-topic", "recoup-key", "x-trace", "x-try", "x-tenant"].map(|name| &*headers[name]);
    assert_eq!(sent, ["e-1", "payout.sent", "%EA%B0%80 1", "a%20%C3%A9", "2", "ours"]);
    let [event] = event(None);
    client.publish(Queue::Alerts, &[Event { key: None, ..event }]).await;
    assert_eq!(server.last().headers.get("recoup-key"), None);
}

#[tokio::test]
async fn any_2xx_acknowledges_and_nothing_else_does() {
    let later = Outcome::UnknownAndBusy(Duration::from_secs(9));
    for (answer, outcome) in [
        (reply(200, &["content-type: text/html"], "<p>Thanks"), Outcome::Delivered),
        ("HTTP/1.1 200 X\r\ncontent-length: 10\r\n\r\nnever".to_owned(), Outcome::Delivered),
        (reply(302, &["location: /"], ""), Outcome::Unknown),
        (reply(422, &[], ""), Outcome::Refused),
        (reply(500, &[], ""), Outcome::Unknown),
        (reply(503, &["retry-after: 9"], ""), later),
    ] {
        let server = Server::always(answer.clone()).await;
        let reply = open(&Http::new(&*server.url)).publish(Queue::Outbox, &event(None)).await;
        assert_eq!((reply.verdict, server.seen().len()), (outcome, 1), "{answer}");
    }
}

#[tokio::test]
async fn an_event_with_malformed_headers_is_refused_unsent() {
    let server = Server::always(created()).await;
    let client = open(&server.http("/"));
    for (headers, words) in [
        ("{", "not valid JSON"),
        ("[]", "must be a JSON object"),
        (r#"{"a b":"c"}"#, "\"a b\": a header's name"),
        (r#"{"a":"b\r\nc: d"}"#, "line break"),
        (r#"{"a":{}}"#, "must be text"),
        (r#"{"Content-Length":"0"}"#, "sets this header itself"),
        (&" ".repeat(20_000), "limit of 16384 bytes"),
    ] {
        assert_reply(&client.publish(Queue::Outbox, &event(Some(headers))).await, Outcome::Refused, words);
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn a_webhook_is_signed_with_each_key() {
    use aws_lc_rs::hmac;
    use base64::{Engine, prelude::BASE64_STANDARD};

    let (server, keys) = (Server::always(created()).await, [[1; 24], [2; 24]]);
    let webhook_secrets = keys.map(|key| format!("whsec_{}", BASE64_STANDARD.encode(key)).into()).to_vec();
    let client = open(&Http { webhook_secrets, ..Http::new(&*server.url) });
    client.publish(Queue::Outbox, &event(Some(r#"{"webhook-signature":"forged"}"#))).await;
    let Seen { headers, body, .. } = server.last();
    let signed = format!("e-1.{}.{body}", headers["webhook-timestamp"]);
    let expected = keys.map(|key| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes()));
    assert_eq!(
        headers["webhook-signature"],
        expected.map(|tag| format!("v1,{}", BASE64_STANDARD.encode(tag))).join(" ")
    );
}
