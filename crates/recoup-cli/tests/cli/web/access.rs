//! Tokens, sessions, and requests that other sites make.

use rustix::process::Signal;
use serde_json::json;

use super::client::{ALICE, BOB, Reply, Web, bearer};
use crate::support::{Running, World, on_both, word_after};

on_both!(no_route_answers_without_a_token_and_none_obeys_a_reader, sighup_reloads_the_operators);

const BROWSER: &str = "Accept: text/html";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
const OWN_PAGE: &str = "Sec-Fetch-Site: same-origin";
const PAUSE: &str = "POST /api/v1/pipelines/settlement/pause";

fn sign_in(web: &Web, token: &str, next: &str) -> Reply {
    web.send("POST /sign-in", &[BROWSER, FORM, OWN_PAGE], &format!("token={token}&next={next}"))
}

fn pause(web: &Web, headers: &[&str]) -> Reply {
    web.send(PAUSE, &[headers, &["Content-Type: application/json"]].concat(), r#"{"why": "a test"}"#)
}

fn no_route_answers_without_a_token_and_none_obeys_a_reader(world: World) {
    let (web, mut requests) = (world.web(), Vec::new());
    for (path, methods) in web.document()["paths"].as_object().unwrap() {
        let path: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { "1" } else { part }).collect();
        let methods = methods.as_object().unwrap().keys();
        requests.extend(methods.map(|method| format!("{} {}", method.to_uppercase(), path.join("/"))));
    }
    assert!(requests.len() > 25, "{requests:?}");
    for request in requests.iter().filter(|request| !request.starts_with("GET")) {
        web.send(request, &[&bearer(BOB)], "").refuses(403, "`bob` may read, but not operate");
    }
    let others = ["/", "/metrics", "/api/v1/openapi.json", "/incidents/3", "/assets/x.css", "/healthz/", "/sign-out"];
    requests.extend(others.iter().flat_map(|path| ["GET", "POST", "DELETE"].map(|method| format!("{method} {path}"))));
    requests.push("GET /sign-in".to_owned());
    for request in &requests {
        for headers in [&[][..], &[&*bearer(&ALICE.replace('0', "1"))], &["Authorization: Bearer"], &[OWN_PAGE]] {
            let reply = web.send(request, headers, "");
            reply.refuses(401, "token");
            assert_eq!(reply.header("www-authenticate"), Some("Bearer"));
        }
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(web.send(&format!("GET {path}"), &[], "").has(200).body, "ok\n");
    }
    assert_eq!(world.json(0, "audit"), json!([]));
}

fn sighup_reloads_the_operators(world: World) {
    let mut web = world.web();
    let [alice, bob] = [ALICE, BOB].map(|token| sign_in(&web, token, "/").cookie());
    let carol = world.json(0, "token");
    let (token, digest) = (carol["token"].as_str().unwrap(), &carol["token_sha256"]);
    world.configure("${BOB_TOKEN}", "${UNSET}");
    web.process.signal(Signal::HUP);
    web.process.until_it_says("was not reloaded");
    assert_eq!(web.get("/me").json(200), json!({ "name": "bob", "may_operate": false }));

    world.configure("rights: operate", "rights: read");
    world.configure(
        "bob: { rights: read, token: '${UNSET}' }",
        &format!("carol: {{ rights: operate, token_sha256: {digest} }}"),
    );
    web.process.signal(Signal::HUP);
    web.process.until_it_says("Reloaded");
    web.get("/me").has(401);
    web.send("GET /api/v1/me", &[&bob], "").has(401);
    pause(&web, &[&alice, OWN_PAGE]).refuses(403, "`alice` may read");
    pause(&web, &[&bearer(token)]).has(200);
    assert_eq!(world.json(0, "audit")[0]["operator"], "carol");
    let log = web.process.text(1);
    assert!([ALICE, BOB, token, &alice[alice.len() - 48..]].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn a_page_leads_back_to_itself_after_signing_in_and_signing_out_ends_the_session() {
    let world = World::sqlite();
    let web = world.web();
    let asked = web.send("GET /incidents/3", &[BROWSER], "");
    assert!(asked.has(401).body.contains(r#"value="/incidents/3""#), "{asked:?}");
    let refused = sign_in(&web, "wrong", "/incidents/3");
    assert!(refused.has(401).body.contains("not known") && refused.body.contains(r#"value="/incidents/3""#));
    for elsewhere in ["//example.com", "/%5Cexample.com", "/%09/example.com", "https://example.com", "/sign-in"] {
        assert_eq!(sign_in(&web, BOB, elsewhere).header("location"), Some("/"), "{elsewhere}");
    }
    let signed_in = sign_in(&web, BOB, "/incidents/3");
    assert_eq!(signed_in.has(303).header("location"), Some("/incidents/3"));
    let (set, cookie) = (signed_in.header("set-cookie").unwrap(), signed_in.cookie());
    assert!(set.contains("HttpOnly; SameSite=Lax") && !set.contains("Secure") && !set.contains(BOB), "{set}");

    let from_mail = web.send("GET /", &[BROWSER, &format!("{cookie}; other=정산"), "Sec-Fetch-Site: cross-site"], "");
    for reply in [from_mail.has(200), &asked] {
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
    let missing = web.send("GET /nowhere", &[BROWSER, &cookie], "");
    assert!(missing.has(404).header("content-type").unwrap().starts_with("text/html"));
    web.send("POST /sign-out", &[&cookie, OWN_PAGE], "").has(303);
    web.send("GET /", &[BROWSER, &cookie], "").has(401);
    assert_eq!(web.send("GET /", &["HX-Request: true", &cookie], "").header("hx-refresh"), Some("true"));
}

#[test]
fn the_link_signs_in_and_one_that_goes_to_a_log_works_once() {
    let world = World::sqlite();
    let quiet = world.web_with("serve --listen 127.0.0.1:0");
    let brief = word_after(&quiet.process.text(1), "/sign-in?token=");
    quiet.send("GET /api/v1/me", &[&format!("Authorization: Bearer {brief}")], "").has(401);
    let cookie = quiet.send(&format!("GET /sign-in?token={brief}"), &[], "").has(303).cookie();
    assert_eq!(quiet.send("GET /api/v1/me", &[&cookie], "").json(200)["name"], "tester");
    quiet.send(&format!("GET /sign-in?token={brief}"), &[], "").has(401);
    world.add_operators();
    let web = world.web_with("serve --print-link");
    let link = word_after(&web.process.text(1), &format!("console: http://{}", web.address));
    quiet.send(&format!("GET {link}"), &[], "").has(401);
    web.send(&format!("GET /sign-in?token={ALICE}"), &[], "").has(401);

    let asked = web.send("GET /runs?state=failed", &[BROWSER], "");
    let signed_in = web.send(&format!("GET {link}"), &[BROWSER, &asked.cookie()], "");
    assert_eq!(signed_in.has(303).header("location"), Some("/runs?state=failed"));
    pause(&web, &[&signed_in.cookie(), OWN_PAGE]).has(200);
    assert_eq!(world.json(0, "audit")[0]["operator"], "tester");
    sign_in(&web, &format!("http://{}{link}", web.address), "/").has(303);
}

#[test]
fn two_servers_on_one_host_keep_their_cookies_apart() {
    let world = World::sqlite();
    let servers = [world.web(), world.web_with("serve")];
    let cookies = [(&servers[0], ALICE), (&servers[1], BOB)].map(|(web, token)| sign_in(web, token, "/").cookie());
    let both = format!("{}; {}", cookies[0], &cookies[1]["Cookie: ".len()..]);
    assert_eq!(servers.map(|web| web.send("GET /api/v1/me", &[&both], "").json(200)["name"].clone()), ["alice", "bob"]);
}

#[test]
fn another_site_can_neither_give_a_command_nor_lend_its_name() {
    let world = World::sqlite();
    let web = world.web();
    let (cookie, own) = (sign_in(&web, ALICE, "/").cookie(), format!("Origin: http://{}", web.address));
    for foreign in [
        &["Sec-Fetch-Site: cross-site"][..],
        &["Sec-Fetch-Site: same-site", &own],
        &["Origin: http://127.0.0.1:1"],
        &["Origin: null"],
        &[],
    ] {
        pause(&web, &[foreign, &[&cookie]].concat()).refuses(403, "own pages");
        web.send("POST /sign-in", &[foreign, &[FORM]].concat(), &format!("token={BOB}")).has(403);
    }
    assert_eq!(world.json(0, "audit"), json!([]));
    pause(&web, &[&cookie, &own]).has(200);
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""] {
        web.send("GET /api/v1/me", &[&format!("Host: {host}"), &bearer(BOB)], "").refuses(421, "console.hosts");
    }
    for host in ["LOCALHOST:9", "[::1]:9", "192.0.2.1"] {
        web.send("GET /api/v1/me", &[&format!("Host: {host}"), &bearer(BOB)], "").has(200);
    }
}

#[test]
fn behind_a_tls_proxy_the_cookie_is_secure() {
    let world = World::sqlite();
    world.add_operators();
    world.configure("console:", "console:\n  url: https://Recoup.example.com/\n  hosts: recoup.internal");
    let web = world.web_with("serve");
    // A proxy may pass the name on, or put its own for this server in its place.
    for host in ["Host: recoup.example.com", "Host: recoup.internal:7311"] {
        let origin = "Origin: https://recoup.example.com";
        let signed_in = web.send("POST /sign-in", &[host, origin, FORM], &format!("token={ALICE}"));
        let set = signed_in.has(303).header("set-cookie").unwrap();
        assert!(set.starts_with("__Host-") && set.contains("; Secure"), "{set}");
        pause(&web, &[host, origin, &signed_in.cookie()]).has(200);
        pause(&web, &[host, "Origin: http://recoup.example.com", &signed_in.cookie()]).has(403);
    }
}

#[test]
fn only_serve_needs_the_tokens_and_it_refuses_weak_ones() {
    let world = World::sqlite();
    world.add_operators();
    world.exits(0, "check");
    world.exits(2, "serve").says("console.operators.alice: the environment variable `ALICE_TOKEN` is not set");
    for (bob, words) in [("hunter2", "at least 32"), (ALICE, "`alice` has the same token")] {
        let ended = Running::start(world.command("serve").env("ALICE_TOKEN", ALICE).env("BOB_TOKEN", bob)).exits(2);
        assert!(!ended.says(words).stderr.contains(bob));
    }
    assert!(!world.path("store.db").exists());
    // The SHA-256 of `abc`.
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    world.configure("token: '${BOB_TOKEN}'", &format!("token_sha256: {digest}"));
    world.web_with("serve").send("GET /api/v1/me", &[&bearer("abc")], "").has(401);
}
