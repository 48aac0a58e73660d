//! The console's pages and forms, as a browser without script uses them.

use std::collections::BTreeSet;

use recoup_bank::{Behaviour, Fault};

use super::client::{ALICE, BOB, Reply, Web, bearer};
use crate::{
    cdc::{DEBEZIUM, Shop},
    support::{INVOICES, RUN, World, on_both, owed, until, word_after},
};

on_both!(
    every_page_answers_and_text_stays_text,
    a_stale_preview_is_refused,
    a_payment_in_doubt_is_retried_only_on_a_typed_word,
    runs_and_events_are_steered,
    exports_are_whole_and_hold_no_formula,
    what_is_pruned_says_so,
);

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const NOISY: &str = r#"
  noisy:
    schedule: { cron: "0 3 29 2 *", timezone: Asia/Seoul }
    params: { note: "<img src=x onerror=alert(1)>" }
    tasks:
      fine: { noop: true }
      loud: { after: [fine], run: "echo '<img src=x onerror=alert(1)> 정산'; test -e mended", retry: { max: 1, delay: 1ms } }
"#;

impl Web {
    fn page_as(&self, token: &str, path: &str) -> Reply {
        self.send(&format!("GET {path}"), &[&bearer(token), "Accept: text/html"], "")
    }

    #[track_caller]
    fn page(&self, path: &str) -> String {
        self.page_as(ALICE, path).has(200).body.clone()
    }

    /// Posts the page's own form as alice: its hidden fields, and `typed`.
    fn submit(&self, page: &str, typed: &[(&str, &str)]) -> Reply {
        let form = page.split_once("<main").unwrap().1.split_once(r#"method="post" action=""#).expect(page).1;
        let hidden = form.split(r#"type="hidden" name=""#).skip(1).map(|rest| {
            let pieces: Vec<_> = rest.splitn(4, '"').collect();
            (pieces[0], pieces[2])
        });
        let body = serde_urlencoded::to_string(hidden.chain(typed.iter().copied()).collect::<Vec<_>>()).unwrap();
        let headers = [&*bearer(ALICE), "Accept: text/html", "Content-Type: application/x-www-form-urlencoded"];
        self.send(&format!("POST {}", form.split('"').next().unwrap()), &headers, &body)
    }

    /// Opens the page before a command, and confirms it.
    #[track_caller]
    fn confirm(&self, path: &str) {
        self.submit(&self.page(path), &[("why", "a test")]).has(303);
    }

    /// Every page that links lead to, with its address.
    fn crawl(&self, token: &str) -> Vec<(String, String)> {
        let (mut ahead, mut seen, mut pages) = (vec!["/".to_owned()], BTreeSet::new(), Vec::new());
        while let Some(path) = ahead.pop() {
            if path.starts_with("/theme")
                || path.starts_with("/assets")
                || path.ends_with(".csv")
                || !seen.insert(path.clone())
            {
                continue;
            }
            let reply = self.page_as(token, &path);
            if reply.has(200).header("content-type") == Some("text/html; charset=utf-8") {
                let links = reply.body.split(r#"href="/"#).skip(1).map(|rest| rest.split('"').next().unwrap());
                ahead.extend(links.map(|link| format!("/{}", link.replace("&#38;", "&").replace("&amp;", "&"))));
                pages.push((path, reply.body));
            }
        }
        pages
    }

    fn sheet(&self, path: &str) -> Vec<Vec<String>> {
        let request =
            reqwest::Client::builder().no_proxy().build().unwrap().get(format!("http://{}{path}", self.address));
        let fetch = async { request.bearer_auth(BOB).send().await?.error_for_status()?.bytes().await };
        let file = tokio::runtime::Runtime::new().unwrap().block_on(fetch).unwrap();
        let rows = csv::Reader::from_reader(file.strip_prefix("\u{feff}".as_bytes()).unwrap()).into_records();
        rows.map(|row| row.unwrap().iter().map(Into::into).collect()).collect()
    }
}

fn every_page_answers_and_text_stays_text(world: World) {
    world.write("recoup.yaml", world.read("recoup.yaml") + NOISY);
    world.write("invoices.csv", format!("{INVOICES}X-1,{MARKUP},5.00\nX-1,{MARKUP},5.00\n"));
    world.bank.set_behaviour(Behaviour::default().always(MARKUP, Fault::Refuse));
    world.exits(3, RUN);
    world.exits(1, "run noisy --date 2024-02-29");
    world.exits(0, &format!("pause noisy --why '{MARKUP}'"));
    world.execute(&format!(
        "insert into recoup_outbox (topic, partition_key, payload) values ('{MARKUP}', '{MARKUP}', '{MARKUP}')"
    ));
    let web = world.web();
    until("the event is critical", || web.page("/events?state=critical").contains("onerror"));

    let pages = web.crawl(ALICE);
    for (path, page) in &pages {
        assert!(
            !page.contains("<img src=x") && !page.contains(" style=") && !page.contains("<script>"),
            "{path}: {page}"
        );
    }
    for place in
        ["/incidents/", "/runs/noisy", "/tasks/loud", "/items/", "/events/", "/skips?", "/audit", "command=amend"]
    {
        let shows_it = |(path, page): &(String, String)| path.contains(place) && page.contains("&#60;img src=x");
        assert!(pages.iter().any(shows_it), "{place}");
    }
    let has_form = |(_, page): &(String, String)| page.contains(r#"name="why""#) || page.contains(r#"name="command""#);
    let for_reader = web.crawl(BOB);
    assert!(pages.iter().any(has_form) && !for_reader.iter().any(has_form));
    assert!(for_reader.len() > 30 && for_reader.iter().any(|(_, page)| page.contains("정산")));

    let search = web.page("/items?search=%22%3E%3Cimg+src%3Dx&destination=%3Cimg+src%3Dx");
    assert!(search.contains("Nothing matches") && !search.contains("<img src=x"));
    for (status, path) in [
        (404, "/runs/%3Cimg%20src=x"),
        (404, "/items/999"),
        (404, "/incidents/999"),
        (404, "/events/999"),
        (404, "/nowhere"),
        (400, "/items?state=paid"),
    ] {
        let page = web.page_as(BOB, path).has(status).body.clone();
        assert!(page.contains("<nav") && !page.contains("<img src=x"), "{page}");
    }
    let switched = web.page_as(BOB, "/theme?to=dark&back=//elsewhere.invalid");
    assert_eq!(switched.has(303).header("location"), Some("/"));
}

fn a_stale_preview_is_refused(world: World) {
    world.bank.set_behaviour(Behaviour::default().always("Acme", Fault::Refuse).always("Birch", Fault::Refuse));
    world.exits(3, RUN);
    let (web, acme) = (world.web(), world.item("Acme")["id"].clone());
    let preview = web.page("/items/review?command=discard&state=critical");
    assert!(preview.contains("Discard 2 items, amount 1,330.00"), "{preview}");
    web.submit(&preview, &[("why", " ")]).has(400);

    let amend = web.submit(
        &web.page(&format!("/items/review?command=amend&id={acme}")),
        &[("set.supplier", "Acme Ltd"), ("set.amount", "")],
    );
    assert_eq!(world.item("Acme")["state"], "critical", "a preview changes nothing");
    web.submit(&amend.has(200).body, &[("why", "renamed"), ("new_key", "1")]).has(200);
    let refused = web.submit(&preview, &[("why", "gone")]);
    assert_eq!(world.item("Birch")["state"], "critical");
    assert!(refused.has(409).body.contains("Discard 1 item, amount 30.00"), "{refused:?}");
    assert!(web.submit(&refused.body, &[("why", "gone")]).has(200).body.contains("1 item discarded"));
    until("the run has succeeded", || world.runs("success") == 1);
    assert_eq!(world.paid(), [("Acme Ltd".to_owned(), 130_000), ("한빛상사".to_owned(), 725)]);
}

fn a_payment_in_doubt_is_retried_only_on_a_typed_word(world: World) {
    world.remove_lookup();
    world.bank.set_behaviour(Behaviour::default().script("Birch", [Fault::ErrorBeforePaying]));
    world.exits(3, RUN);
    let web = world.web();
    let plain = web.page("/items/review?command=retry&state=critical");
    assert!(plain.contains("Nothing to retry") && !plain.contains(r#"name="why""#), "{plain}");
    let vouched = word_after(&plain, r#"applied, <a href=""#).replace("&#38;", "&");
    until("the bank can no longer apply it", || web.page(&vouched).contains("pays it twice"));
    let preview = web.page(&vouched);
    web.submit(&preview, &[("why", "hurry")]).has(400);
    web.submit(&preview, &[("why", "hurry"), ("vouch", "yes")]).has(400);
    assert_eq!(world.item("Birch")["state"], "critical");
    web.submit(&preview, &[("why", "not on the statement"), ("vouch", "not applied")]).has(200);
    until("the run has succeeded", || world.runs("success") == 1);
    assert_eq!(world.paid(), owed());
    let last = &world.json(0, "audit")[0];
    assert_eq!([&last["operator"], &last["command"]], ["alice", "items retry --confirm-not-applied"]);
}

fn runs_and_events_are_steered(world: World) {
    let many: String = (0..120).map(|n| format!("      t{n}: {{ after: [fine], noop: true }}\n")).collect();
    world.write("recoup.yaml", world.read("recoup.yaml") + NOISY + &many);
    let web = world.web();
    let started = web
        .submit(&web.page("/pipelines/noisy/start"), &[("date", "2024-02-29"), ("param.note", "x"), ("why", "a test")]);
    let run = started.has(303).header("location").unwrap().to_owned();
    web.until(&run, "/state", "failed");
    let page = web.page(&run);
    assert!(page.contains("121 tasks") && page.contains("1 failed") && page.contains("from=50"), "{page}");
    assert_eq!(web.page(&format!("{run}?state=failed")).matches(r#"id="task-"#).count(), 1);

    let stale = web.page(&format!("{run}/tasks/loud/mark-success"));
    web.confirm(&format!("{run}/resume"));
    web.until(&run, "/tasks/loud/attempts", 4);
    web.until(&run, "/state", "failed");
    assert!(web.submit(&stale, &[("why", "late")]).body.contains("changed meanwhile"));
    web.confirm(&format!("{run}/cancel"));
    web.until(&run, "/state", "cancelled");
    web.confirm(&format!("{run}/resume"));
    web.until(&run, "/state", "failed");
    web.confirm(&format!("{run}/tasks/loud/mark-skipped"));
    web.until(&run, "/state", "success");
    world.write("mended", "");
    web.confirm(&format!("{run}/tasks/loud/clear"));
    web.until(&run, "/tasks/loud/state", "success");
    web.confirm("/pipelines/noisy/pause");
    assert!(web.page("/pipelines").contains("Paused"));

    let add_event = |count| {
        world.execute("insert into recoup_outbox (topic, payload) values ('unrouted', '1')");
        until("it is critical", || web.page("/events?state=critical").matches(r#"id="event-"#).count() == count);
    };
    let discard = "/events/review?command=discard&state=critical";
    add_event(1);
    let stale = web.page(discard);
    add_event(2);
    web.submit(&stale, &[("why", "late")]).has(409);
    web.confirm(discard);
    assert_eq!(web.page("/events?state=discarded").matches(r#"id="event-"#).count(), 2);
}

fn exports_are_whole_and_hold_no_formula(world: World) {
    world.write("invoices.csv", format!("{INVOICES}=1+1,=2+2,5.00\n=1+1,=2+2,5.00\n"));
    world.exits(0, RUN);
    world.write("paid.txt", (0..2500).map(|n| format!("=key{n}\n")).collect::<String>());
    world.exits(0, "items import --destination bank paid.txt --why @moved");
    let web = world.web();

    let items = web.sheet("/items.csv");
    assert_eq!(items.iter().map(|row| &row[0]).collect::<BTreeSet<_>>().len(), 2504);
    assert_eq!((items.len(), &*items[0][2]), (2504, "'=key2499"));
    let korean = web.sheet("/items.csv?state=delivered&search=%ED%95%9C%EB%B9%9B");
    assert_eq!((korean.len(), &*korean[0][5]), (1, "725"));
    assert!(web.sheet("/events.csv?topic=payout.*").iter().any(|row| row[3] == "'=2+2"));
    assert_eq!(web.sheet(&format!("/skips.csv?run={}", world.run_id()))[0][5], "'=1+1,=2+2,5.00");
    assert_eq!(web.sheet("/audit.csv")[0][4], "'@moved");
}

fn what_is_pruned_says_so(world: World) {
    world.exits(0, RUN);
    world.write("recoup.yaml", world.read("recoup.yaml") + "\nretention: 0s\n");
    world.exits(0, "prune");
    let (web, run) = (world.web(), world.run_id());
    assert!(web.crawl(ALICE).len() > 10, "no link leads to an error");
    for path in [&format!("/runs/{run}"), &format!("/skips?run={run}"), "/items/1", "/events"] {
        assert!(web.page(path).contains("been pruned"), "{path}");
    }
    assert_eq!(web.get(&format!("/runs/{run}")).json(200)["pruned"], "details");
    assert_eq!(web.get("/items/1").json(200)["pruned"], true);
    web.get(&format!("/runs/{run}/skips")).refuses(404, "been pruned");
    web.get("/events/1").refuses(404, "been pruned");
}

#[test]
fn a_gap_is_accepted_in_the_console_or_over_the_api() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    shop.lose_slot_with("sent");
    let mut web = shop.world.web();
    web.until("/incidents", "/0/id", 1);
    web.until("/incidents/1", "/fix", "recoup cdc resume shop --existing-rows send --why REASON");
    assert!(web.page("/incidents/1").contains("/incidents/1/resume/send"));
    assert!(!web.page_as(BOB, "/incidents/1").body.contains("/resume/"));
    let old_page = web.page("/incidents/1/resume/skip");
    web.confirm("/incidents/1/resume/send");
    until("it has arrived", || shop.payloads() == ["sent"]);
    let order = serde_json::json!({ "existing_rows": "skip", "why": "not needed" });
    web.post("/outboxes/shop/resume", &order).refuses(409, "no gap");
    web.post("/outboxes/shops/resume", &order).refuses(404, "`shop`?");
    web.order("/outboxes/shop/resume").refuses(400, "existing_rows");
    web.process.signal(rustix::process::Signal::TERM);
    web.process.exits(0);

    shop.lose_slot_with("skipped");
    let web = shop.world.web_with("serve");
    web.until("/incidents", "/0/id", 2);
    web.submit(&old_page, &[("why", "about the first gap")]).has(409);
    assert!(web.post("/outboxes/shop/resume", &order).json(200)["gap"].as_str().unwrap().ends_with("is gone"));
    shop.insert("later");
    until("it has arrived", || shop.payloads().len() > 1);
    assert_eq!(shop.payloads(), ["sent", "later"]);
    let audit = shop.world.rows("select id, operator, command from recoup_audit", "id");
    let audit: Vec<_> = audit.iter().map(|entry| entry[1..].join(": ")).collect();
    assert_eq!(audit, ["alice: cdc resume --existing-rows send", "alice: cdc resume --existing-rows skip"]);
}
