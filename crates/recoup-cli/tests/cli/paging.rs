//! Slack, PagerDuty and mail, against servers that the tests start.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    receivers::{Hook, MailServer},
    support::{World, on_both},
};

on_both!(pagerduty_follows_an_incident_under_keys_of_its_own);

const TOKEN: &str = "T0/B0/hunter2token";
const ROUTING_KEY: &str = "0123456789abcdef0123456789abcdef";
const MARKUP: &str = "<!channel> <@U0BOSS> *b* <http://127.0.0.1/|x> & 한빛 =?utf-8?q?x?= <b>";

/// A pipeline `job` that fails with [`MARKUP`] until there is a file `up`, and pages `oncall`.
fn failing(world: &World, oncall: &str) {
    world.write("error.txt", MARKUP);
    world.define("job: { tasks: { a: { run: 'test -e up || { cat error.txt >&2; exit 1; }' } } }");
    world.configure("file: pages.jsonl", oncall);
}

/// Has `job` tell `oncall` of text that would end a header, or a mail.
fn with_notice(world: &World) {
    let message = json!(format!("{MARKUP}\r\nBcc: thief@example.com\r\n\r\n.\r\nQUIT{}", "&".repeat(900)));
    world.configure(
        "tasks: { a: { ",
        &format!("tasks: {{ a: {{ on_success: {{ notify: oncall, message: {message} }}, "),
    );
}

fn mail_to(server: &MailServer, more: &str) -> String {
    format!("email: {{ host: 127.0.0.1, port: {}, from: Recoup <recoup@example.com>, {more} }}", server.port)
}

fn texts<'a>(message: &'a Value, kind: &str) -> Vec<&'a str> {
    let texts = message["blocks"].as_array().unwrap().iter().map(|block| &block["text"]);
    texts.filter(|text| text["type"] == kind).map(|text| text["text"].as_str().unwrap()).collect()
}

#[test]
fn slack_gets_markup_as_text_within_its_limits() {
    let (world, hook) = (World::sqlite(), Hook::start());
    let slack = format!("slack: {{ url: '{}/{TOKEN}', mention: [here, S0OPS] }}", hook.url);
    failing(&world, &format!("{slack}, retry: {{ max: 3, delay: 1ms }}"));
    with_notice(&world);
    hook.fail(1, 429, "rate_limited");
    world.exits(1, "run job");
    world.write("up", "");
    world.exits(0, "run job");

    let (messages, times) = (hook.taken(), hook.times());
    assert_eq!((messages.len(), times.len()), (3, 4));
    assert!(times[1] - times[0] >= Duration::from_secs(2), "it did not wait as it was asked to");
    let link = "<http://127.0.0.1:7311/incidents/1|Open in Recoup>";
    let markup: Vec<_> = messages.iter().map(|message| texts(message, "mrkdwn").concat()).collect();
    assert_eq!(markup, [&format!("<!here> <!subteam^S0OPS> {link}"), "", link]);
    assert_eq!(messages[0]["text"], "<!here> <!subteam^S0OPS> Pipeline job has failed: 1 run");
    let page = texts(&messages[0], "plain_text").join("\n");
    assert!(page.contains("&lt;!channel&gt; &lt;@U0BOSS&gt;") && page.contains("&amp; 한빛"), "{page}");
    assert!(
        page.matches("U0BOSS").count() == 1 && page.contains(&format!("To fix: recoup resume {}", world.run_id())),
        "{page}"
    );
    assert!(messages[1]["text"].as_str().unwrap().starts_with("&lt;!channel&gt;") && messages[1]["mrkdwn"] == false);
    assert!(texts(&messages[1], "plain_text")[0].ends_with("&amp;…"));
    for text in messages.iter().flat_map(|message| texts(message, "plain_text")) {
        assert!(!text.contains(['<', '>']) && text.chars().count() <= 3000, "{text}");
    }
}

fn pagerduty_follows_an_incident_under_keys_of_its_own(world: World) {
    let (other, hook) = (World::sqlite(), Hook::start());
    let pagerduty = format!("pagerduty: {{ routing_key: {ROUTING_KEY}, url: '{}' }}", hook.url);
    for world in [&other, &world] {
        failing(world, &format!("{pagerduty}, retry: {{ max: 3, delay: 1ms }}"));
        hook.fail(1, 500, "");
        world.exits(1, "run job --date 2026-03-01");
    }
    world.exits(0, "incidents ack 1 --why 'on it'");
    world.exits(1, "run job --date 2026-03-02");
    world.write("up", "");
    world.exits(0, "run job --date 2026-03-02");
    assert_eq!(hook.taken().len(), 5, "a later run's success closes nothing");
    world.exits(0, "run job --date 2026-03-01");

    let events = hook.taken();
    let first_with_key = |event: &Value| events.iter().position(|it| it["dedup_key"] == event["dedup_key"]).unwrap();
    let story: Vec<_> = events.iter().map(|it| format!("{} {}", it["event_action"], first_with_key(it))).collect();
    let expected = "trigger 0, trigger 1, acknowledge 1, trigger 3, resolve 1, resolve 3";
    assert_eq!(story.join(", ").replace('"', ""), expected);
    assert!(events.iter().all(|it| it["routing_key"] == ROUTING_KEY && it["dedup_key"].as_str().unwrap().len() <= 255));
    let Value::Object(again) = &events[3]["payload"] else { panic!("{}", events[3]) };
    let told = ["summary", "source", "severity"].map(|key| again[key].as_str().unwrap());
    assert_eq!(told, ["Again: Pipeline job has failed: 2 runs", "pipeline:job", "critical"]);
    assert!(again["custom_details"]["What happened"].as_str().unwrap().contains(MARKUP));
    assert_eq!(events[3]["links"][0]["href"], "http://127.0.0.1:7311/incidents/1");
}

#[test]
fn mail_goes_over_tls_and_markup_stays_text() {
    for tls in ["starttls", "implicit"] {
        let (world, server) = (World::sqlite(), MailServer::start(tls));
        let chosen = if tls == "starttls" { "" } else { "tls: implicit, " };
        let settings = format!("{chosen}ca: ca.pem, username: kim, password: hunter2, to: [ops@example.com]");
        failing(&world, &mail_to(&server, &settings));
        with_notice(&world);
        world.write("ca.pem", &server.pem);
        world.exits(1, "run job");
        world.write("up", "");
        world.exits(0, "run job");

        let mails = server.mails();
        assert_eq!(mails.len(), 3);
        for mail in &mails {
            assert_eq!(
                (mail.is_encrypted, &*mail.login, &*mail.recipients.concat()),
                (true, "kim hunter2", "<ops@example.com>")
            );
            assert!(mail.headers.contains(&"Content-Type: text/plain; charset=utf-8".into()), "{mail:?}");
            assert!(!mail.headers.iter().any(|it| it.contains("thief") || it.contains("=?utf-8?q?x")), "{mail:?}");
        }
        let page = mails.iter().find(|mail| mail.headers.contains(&"Subject: [Recoup] Pipeline job has failed".into()));
        let page = &page.unwrap().body;
        assert!(page.contains(MARKUP) && page.contains("Console: http://127.0.0.1:7311/incidents/1"), "{page}");
        assert!(mails.iter().any(|mail| mail.body.contains("Bcc: thief@example.com\n\n.\nQUIT")), "{mails:?}");
    }
}

#[test]
fn mail_is_withheld_from_a_server_without_trusted_tls() {
    for (server, answer) in [(MailServer::start("none"), "STARTTLS"), (MailServer::start("starttls"), "certificate")] {
        let world = World::sqlite();
        failing(&world, &mail_to(&server, "username: kim, password: hunter2, to: ops@example.com"));
        world.exits(1, "alerts test").prints("oncall failed").prints(answer);
        assert_eq!(server.mails().len(), 0);
    }
}

#[test]
fn one_dead_address_is_reported_and_the_others_get_the_mail() {
    let (world, server) = (World::sqlite(), MailServer::start("none"));
    failing(&world, &mail_to(&server, "tls: none, to: [gone@example.com, ops@example.com]"));
    world.exits(1, "alerts test").prints("no such user (the other recipients have it)");
    assert_eq!(server.mails().iter().map(|mail| mail.recipients.concat()).collect::<Vec<_>>(), ["<ops@example.com>"]);
}

#[test]
fn a_test_page_reports_each_answer_and_no_secret() {
    let (world, slack, pagerduty) = (World::sqlite(), Hook::start(), Hook::start());
    let chat = format!("chat: {{ slack: '{}/{TOKEN}' }}", slack.url);
    let pager = format!("pager: {{ pagerduty: {{ routing_key: {ROUTING_KEY}, url: '{}' }} }}", pagerduty.url);
    world.configure("destinations:", &format!("destinations:\n  {chat}\n  {pager}"));
    world.configure("page: [oncall]", "page: [oncall, chat, pager]");
    slack.fail(1, 404, &format!("no_service at {TOKEN}"));
    pagerduty.fail(1, 400, &format!("invalid key {ROUTING_KEY}"));
    let expected = json!([
        { "destination": "chat", "delivered": false, "answer": "404 no_service at T0/B0/[secret]" },
        { "destination": "oncall", "delivered": true, "answer": "written" },
        { "destination": "pager", "delivered": false, "answer": "400 invalid key [secret]" },
    ]);
    assert_eq!(world.json(1, "alerts test"), expected);
    world.exits(0, "alerts test chat").prints("chat delivered");
    assert_eq!(slack.taken()[0]["text"], "Test page from Recoup");
    world.exits(2, "alerts test bank").says("`bank` gets no alerts");
    assert_eq!((world.transfer_requests(), world.json(0, "incidents --all")), (0, json!([])));
}
