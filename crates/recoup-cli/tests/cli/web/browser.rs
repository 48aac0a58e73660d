//! The morning after, in a real browser.

use recoup_bank::{Behaviour, Fault};

use super::{chromium::Chromium, client::ALICE};
use crate::support::{World, owed};

#[test]
fn an_incident_leads_to_its_items_and_closes_once_they_are_resolved() {
    let world = World::sqlite();
    world.remove_lookup();
    let faults =
        Behaviour::default().script("Acme", [Fault::ErrorAfterPaying]).script("한빛상사", [Fault::ErrorAfterPaying]);
    world.bank.set_behaviour(faults);
    let (web, browser) = (world.web(), Chromium::start());
    let origin = format!("http://{}/", web.address);

    browser.open(&origin);
    browser.type_into("token", ALICE);
    browser.click("Sign in");
    browser.sees("h1", "Nothing needs you");
    let run = web.start("settlement");
    // Nobody reloads the page.
    browser.sees(".needs", "2 items (amount 1,307.25)");
    browser.click("Items for bank need a person");
    browser.click("Acknowledge");
    browser.type_into("why", "asking the bank");
    browser.tick("form[method=post] .primary");
    browser.sees("h1", "Acknowledged");
    browser.click("Review items");
    browser.sees("tbody", "한빛상사");

    browser.tick("input[aria-label$='한빛상사']");
    browser.type_into("search", "half typed");
    let stamp = "document.querySelector('.stamp time').dateTime";
    let before = browser.ask(stamp);
    crate::support::until("the list has refreshed", || browser.ask(stamp) != before);
    let kept = browser.ask("[document.activeElement.value, document.querySelectorAll('input:checked').length]");
    assert_eq!(kept, serde_json::json!(["half typed", 1]));
    browser.tick("input[aria-label$='Acme']");
    browser.click("Resolve…");
    browser.type_into("why", "은행 명세서에 있음");
    browser.click("Resolve 2 items, amount 1,307.25");
    browser.sees("h1", "2 items resolved");

    browser.click("Open the run");
    browser.sees("h1", "Success");
    web.until(&run, "/state", "success");
    browser.click("Incidents");
    browser.sees("tbody", "Closed");
    browser.click("Dark");
    browser.sees(".tabs [aria-current]", "Dark");
    assert_eq!(browser.ask("getComputedStyle(document.body).colorScheme"), "dark");
    browser.click("Audit");
    browser.sees("tbody", "은행 명세서에 있음");
    assert_eq!((world.paid(), world.payouts(), world.transfer_requests()), (owed(), owed(), 3));

    // The first page is a 401, with the form to sign in.
    let complaints = browser.complaints();
    assert!(complaints.len() == 1 && complaints[0].contains("401"), "{complaints:#?}");
    let requests = browser.requests_from(&origin);
    assert!(requests.iter().any(|url| url.ends_with(".woff2")), "{requests:#?}");
    assert!(requests.iter().all(|url| url.starts_with(&origin) || url.starts_with("data:")), "{requests:#?}");
}
