//! The port, the limits on requests, and stopping.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use rustix::process::Signal;

use super::client::{ALICE, Reply, bearer};
use crate::support::{World, until};

fn head(length: usize, more: &str) -> String {
    let rest = format!("{}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n{more}", bearer(ALICE));
    format!("POST /api/v1/pipelines/settlement/pause HTTP/1.1\r\nHost: localhost\r\n{rest}\r\n")
}

#[test]
fn a_port_in_use_is_a_clear_error_and_the_listener_can_be_off() {
    let (world, taken) = (World::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    world
        .exits(1, &format!("serve --listen {address}"))
        .says(&format!("cannot listen on {address}: the port is in use"));
    world.exits(2, "serve --listen 7311").says("such as `127.0.0.1:7311`");
    assert!(!world.path("store.db").exists());
    world.configure("lease:", "console: false\nlease:");
    let mut server = world.spawn("serve");
    server.until_it_says("Serving");
    assert!(!server.text(1).contains("Listening"));
}

#[test]
fn large_and_slow_requests_are_refused_and_hold_up_no_other() {
    let world = World::sqlite();
    let web = world.web();
    let [mut silent, mut in_head, mut in_body] = [(); 3].map(|()| web.connect());
    in_head.write_all(b"GET /healthz HTTP/1.1\r\nHo").unwrap();
    in_body.write_all((head(20, "") + "{").as_bytes()).unwrap();
    web.send("POST /api/v1/runs", &[&bearer(ALICE), "Content-Length: 1048577"], "").refuses(413, "1024 KiB");
    web.send("POST /sign-in", &["Sec-Fetch-Site: same-origin", "Content-Length: 16385"], "").refuses(413, "16 KiB");
    web.post("/pipelines/settlement/pause", format!("{{\"why\": \"a test\"}}{}", " ".repeat(1_000_000))).has(200);
    Reply::read(in_body).refuses(408, "did not arrive");
    for stream in [&mut silent, &mut in_head] {
        stream.read_to_end(&mut Vec::new()).expect("the server hangs up");
    }
}

#[test]
fn sigterm_frees_the_port_and_answers_the_request_under_way() {
    let world = World::sqlite();
    let mut web = world.web();
    let (body, mut stream, mut go_on) = (r#"{"why": "just in time"}"#, web.connect(), [0; 25]);
    stream.write_all(head(body.len(), "Expect: 100-continue\r\n").as_bytes()).unwrap();
    stream.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    web.process.signal(Signal::TERM);
    until("the port is closed", || TcpStream::connect(&web.address).is_err());
    stream.write_all(body.as_bytes()).unwrap();
    Reply::read(stream).has(200);
    web.process.exits(0);
    assert_eq!(world.json(0, "audit")[0]["why"], "just in time");
}
