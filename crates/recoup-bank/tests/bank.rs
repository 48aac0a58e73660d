//! The bank as a client sees it, byte for byte.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use recoup_bank::{Bank, Behaviour, Fault, RequestKind, Transfer};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);

fn send(bank: &Bank, request: &str, headers: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", bank.port())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = body.len();
    let head =
        format!("{request} HTTP/1.1\r\nhost: bank\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}");
    stream.write_all(format!("{head}\r\n{body}").as_bytes()).unwrap();
    stream
}

fn post(bank: &Bank, key: &str, payee: &str) -> TcpStream {
    let body = json!({ "payee": payee, "amount": i64::MAX }).to_string();
    send(bank, "POST /transfers", &format!("Idempotency-Key: {key}\r\n"), &body)
}

fn get(bank: &Bank, path: &str) -> (u16, Value) {
    reply(send(bank, &format!("GET {path}"), "", ""))
}

fn text(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn reply(stream: TcpStream) -> (u16, Value) {
    let text = text(stream);
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(2));
    }
}

fn bank_with(fault: Fault, behaviour: Behaviour) -> Bank {
    Bank::start(behaviour.always("Acme", fault)).unwrap()
}

#[test]
fn a_repeated_key_is_paid_again_unless_it_deduplicates() {
    let bank = Bank::start(Behaviour::default()).unwrap();
    assert_eq!(get(&bank, "/transfers/k"), (404, json!({ "code": "NO_SUCH_TRANSFER" })));
    assert_eq!(get(&bank, "/transfer/k"), (404, Value::Null));
    assert_eq!(reply(post(&bank, "k", "Café")), (201, json!({ "id": "T1", "state": "paid" })));
    assert_eq!(reply(post(&bank, "k", "Café")).1["id"], "T2");
    bank.set_behaviour(Behaviour { deduplicate: true, ..Behaviour::default() });
    assert_eq!(reply(post(&bank, "k", "Café")), (201, json!({ "id": "T1", "state": "paid" })));

    let line = Transfer { key: "k".to_owned(), payee: "Café".to_owned(), amount: i64::MAX };
    assert_eq!(get(&bank, "/ledger"), (200, json!([line, line])));
    assert_eq!(bank.deduplicated(), std::slice::from_ref(&line));
    assert_eq!(bank.ledger(), [line.clone(), line]);
    let (status, found) = get(&bank, "/transfers/k");
    assert_eq!((status, &found["state"], &found["amount"]), (200, &json!("paid"), &json!(i64::MAX)));
}

#[test]
fn a_malformed_request_is_recorded_and_not_paid() {
    let bank = Bank::start(Behaviour::default()).unwrap();
    let key = "Idempotency-Key: k\r\n";
    for (headers, amount) in [("", "1"), (key, "1.5"), (key, "\"1\""), (key, "")] {
        let body = format!(r#"{{"payee": "Acme", "amount": {amount}}}"#);
        assert_eq!(reply(send(&bank, "POST /transfers", headers, &body)).0, 400, "{body}");
    }
    assert_eq!(bank.requests().iter().map(|request| request.kind).collect::<Vec<_>>(), [RequestKind::Malformed; 4]);
    assert!(bank.ledger().is_empty());
}

#[test]
fn each_fault_has_its_reply_and_pays_or_not() {
    let cases = [
        (Fault::HangAfterPaying, "201", "\"paid\"}", 1),
        (Fault::HangBeforePaying, "504", "TIMEOUT", 0),
        (Fault::ErrorAfterPaying, "500", "INTERNAL", 1),
        (Fault::ErrorBeforePaying, "500", "INTERNAL", 0),
        (Fault::DropAfterPaying, "", "", 1),
        (Fault::DropBeforePaying, "", "", 0),
        (Fault::Throttle, "429", "retry-after: 7\r\n", 0),
        (Fault::Refuse, "422", "ACCOUNT_CLOSED", 0),
        (Fault::Unavailable, "503", "UNAVAILABLE", 0),
        (Fault::Html, "200", "<!doctype html>", 1),
    ];
    for (fault, status, part, lines) in cases {
        let bank = bank_with(fault, Behaviour { hang: Duration::ZERO, retry_after: Some(7), ..Behaviour::default() });
        let text = text(post(&bank, "k", "Acme"));
        assert!(text.contains(part), "{fault:?}: {text}");
        assert_eq!((text.get(9..12).unwrap_or(&text), bank.ledger().len()), (status, lines), "{fault:?}");
        assert_eq!(get(&bank, "/transfers/k").0, [404, 200][lines], "{fault:?}");
        assert_eq!(bank.requests()[0].fault, Some(fault));
    }
}

#[test]
fn bad_bodies_follow_a_payment() {
    let script = Behaviour::default().script("Acme", [Fault::Huge, Fault::CutShort, Fault::Endless]);
    let bank = Bank::start(script).unwrap();
    assert!(text(post(&bank, "huge", "Acme")).len() > 64 << 20);

    let cut = text(post(&bank, "cut", "Acme"));
    assert!(cut.contains("content-length: 26\r\n") && cut.ends_with("\r\n\r\n{\"id\":\"T2\",\"s"), "{cut}");

    let mut start = [0; 300];
    post(&bank, "endless", "Acme").read_exact(&mut start).unwrap();
    assert!(String::from_utf8_lossy(&start).matches("1\r\n \r\n").count() > 10);

    assert_eq!(reply(post(&bank, "script used up", "Acme")).1["id"], "T4");
}

#[test]
fn a_late_payment_lands_after_its_client_has_gone() {
    let late = Duration::from_millis(200);
    let bank = bank_with(Fault::PayLate, Behaviour { late, ..Behaviour::default() });
    let client = post(&bank, "k", "Acme");
    wait_until(|| !bank.requests().is_empty());
    drop(client);
    wait_until(|| get(&bank, "/transfers/k").0 == 200);
    assert!(bank.requests()[0].at.elapsed() >= late);
    assert_eq!(bank.ledger().len(), 1);
}

#[test]
fn an_accepted_transfer_is_pending_until_it_settles() {
    let bank = bank_with(Fault::Accept, Behaviour { settle: Duration::MAX, ..Behaviour::default() });
    assert_eq!(reply(post(&bank, "slow", "Acme")), (202, json!({ "state": "pending" })));
    assert_eq!(get(&bank, "/transfers/slow"), (200, json!({ "state": "pending" })));

    bank.set_behaviour(
        Behaviour { settle: Duration::from_millis(20), ..Behaviour::default() }.always("Acme", Fault::Accept),
    );
    assert_eq!(reply(post(&bank, "quick", "Acme")).0, 202);
    wait_until(|| get(&bank, "/transfers/quick").1["state"] == "paid");
    assert_eq!(bank.ledger().len(), 1);
}

#[test]
fn an_outage_applies_nothing_and_uses_up_no_script() {
    let bank = Bank::start(Behaviour::default().script("Acme", [Fault::Refuse])).unwrap();
    bank.set_down(true);
    assert_eq!([reply(post(&bank, "k", "Acme")).0, get(&bank, "/transfers/k").0], [503, 503]);
    bank.set_down(false);
    assert_eq!([reply(post(&bank, "k", "Acme")).0, get(&bank, "/transfers/k").0], [422, 404]);
}

#[test]
fn the_demo_faults_the_same_quarter_in_any_order_and_only_once() {
    let faults = |seed, order: Vec<usize>| {
        let bank = Bank::start(Behaviour { hang: Duration::ZERO, ..Behaviour::faulty(seed) }).unwrap();
        for &n in order.iter().chain(&order) {
            text(post(&bank, &format!("{}-{n}", order[0]), &format!("payee {n:03}")));
        }
        let mut seen: Vec<_> = bank.requests().into_iter().map(|request| (request.payee, request.fault)).collect();
        assert!(seen.drain(order.len()..).all(|(_, fault)| fault.is_none()));
        seen.retain(|(_, fault)| fault.is_some());
        seen.sort_by(|a, b| a.0.cmp(&b.0));
        seen
    };
    let first = faults(1, (0..400).collect());
    assert!((70..130).contains(&first.len()), "{}", first.len());
    assert!(Behaviour::faulty(1).rates.iter().all(|rate| first.iter().any(|seen| seen.1 == Some(rate.0))));
    assert_eq!(first, faults(1, (0..400).rev().collect()));
    assert_ne!(first, faults(2, (0..400).collect()));
}

#[test]
fn a_chance_refusal_is_for_good_and_lookups_fail_at_their_rate() {
    let rates = vec![(Fault::Refuse, 1000)];
    let bank = Bank::start(Behaviour { rates, only_first: Some(1), lookup_failure_rate: 500, ..Behaviour::default() });
    let bank = bank.unwrap();
    assert_eq!([(); 3].map(|()| reply(post(&bank, "k", "Acme")).0), [422; 3]);
    let failed = (0..200).filter(|_| get(&bank, "/transfers/k").0 == 503).count();
    assert!((70..130).contains(&failed), "{failed}");
}

#[test]
fn latency_holds_a_reply() {
    let latency = Duration::from_millis(30);
    let bank = Bank::start(Behaviour { latency, ..Behaviour::default() }).unwrap();
    let start = Instant::now();
    assert_eq!([reply(post(&bank, "k", "Acme")).0, get(&bank, "/transfers/k").0], [201, 200]);
    assert!(start.elapsed() >= 2 * latency);
}

#[tokio::test]
async fn it_counts_waiting_clients_and_frees_them_and_its_port_when_dropped() {
    let bank = bank_with(Fault::HangAfterPaying, Behaviour { hang: Duration::MAX, ..Behaviour::default() });
    text(post(&bank, "answered", "Other"));
    let clients = ["a", "b", "c"].map(|key| post(&bank, key, "Acme"));
    wait_until(|| bank.ledger().len() == 4);
    assert_eq!(bank.peak_concurrency(), 3);

    let port = bank.port();
    assert_eq!(Bank::start_on(port, Behaviour::default()).unwrap_err().kind(), ErrorKind::AddrInUse);
    drop(bank);
    assert_eq!(clients.map(text), ["", "", ""]);
    assert_eq!(Bank::start_on(port, Behaviour::default()).unwrap().url(), format!("http://127.0.0.1:{port}"));
}
