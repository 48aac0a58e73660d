//! Mistakes that are found before any request.

use super::*;

const URL: &str = "https://bank.example/HUSH";

#[test]
fn each_mistake_is_named_with_its_place_and_without_secrets() {
    let lookup = |url: &str, absent| paying(URL).lookup(Lookup::new(url, "true", absent).unwrap());
    let signed = |signing| Http { signing: Some(signing), ..paying(URL) };
    let accepted = Outcomes { accepted: when("true"), ..Outcomes::default() };
    let hex = Some(SignatureEncoding::Hex);
    for (http, start) in [
        (paying("/HUSH"), "url: must start with `https://`"),
        (paying("ftp://HUSH.example"), "url: must start with"),
        (paying("https://bank.example:HUSH/"), "url: not a valid URL: invalid port"),
        (paying("https://bank.example/a#HUSH"), "url: what follows `#`"),
        (paying("https://{{ key }}.example/HUSH"), "url: a template may stand in the path"),
        (paying("https://bank.example{{ key }}/HUSH"), "url: a template may stand in the path"),
        (paying("https:///{{ key }}/HUSH"), "url: a template may stand in the path"),
        (paying("https://bank.example/HUSH/{{ kye }}"), "url: unknown name `kye`; did you mean `key`?"),
        (paying("https://bank.example/HUSH/{{ key"), "url: "),
        (paying(URL).header("a b", "HUSH"), "headers.a b: a header's name"),
        (paying(URL).header("Host", "HUSH"), "headers.Host: Recoup sets"),
        (paying(URL).header("A", "HUSH\n"), "headers.A: a header cannot hold a line break"),
        (paying(URL).header("A", "HUSH {{ row.id }}"), "headers.A: unknown name `row`"),
        (paying(URL).auth(Auth::Bearer("HUSH\n".into())), "auth.bearer: a header cannot hold"),
        (paying(URL).auth(Auth::Bearer("".into())), "auth.bearer: the token is empty"),
        (paying(URL).auth(Auth::Bearer("a".into())).header("authorization", "HUSH"), "give only one of"),
        (paying(URL).auth(Auth::OAuth2(OAuth2::default())), "auth.oauth2.token_url: must start with"),
        (Http { body: template(r#"{"a":"{{ bdy }}"}"#), ..paying(URL) }, "body: unknown name `bdy`; did you mean"),
        (Http { body: template("{}"), method: Method::Get, ..paying(URL) }, "body: a GET has no body"),
        (Http { body: template("[]"), format: BodyFormat::Form, ..paying(URL) }, "body: a form's body must be a map"),
        (Http { outcomes: accepted, ..paying(URL) }, "outcomes.accepted: needs a `lookup`"),
        (paying(URL).delivered("response.stauts == 1").unwrap(), "outcomes.delivered: unknown field of `response`"),
        (paying(URL).delivered("response.headers['X-A'] == ''").unwrap(), "outcomes.delivered: headers are named in"),
        (lookup("https://bank.example/{{ key }}", "respones.status == 1"), "lookup.absent: unknown name `respones`"),
        (lookup("https://a:HUSH@bank.example/{{ key }}", "false"), "lookup.url: a lookup uses"),
        (lookup(URL, "false"), "lookup: would ask the same of every item"),
        (signed(Signing { secret_encoding: hex, ..Signing::new("HUSH") }), "signing.secret: is not valid hex"),
        (signed(Signing { message: "{{ pth }}".into(), ..Signing::new("HUSH") }), "signing.message: unknown name"),
        (signed(Signing { headers: IndexMap::new(), ..Signing::new("HUSH") }), "signing.headers: none of them"),
    ] {
        let error = http.open(Path::new("."), TIMEOUT).err().expect(start).to_string();
        assert!(error.starts_with(start) && !error.contains("HUSH"), "expected {start:?}: {error}");
    }
}

#[test]
fn items_need_a_condition_and_have_no_topic() {
    let error = |http: Http| http.check_for_items().unwrap_err().to_string();
    assert!(error(Http::new(URL)).contains("needs `http.outcomes.delivered`"));
    assert!(error(paying(URL).header("A", "{{ topic }}")).starts_with("http.headers.A: unknown name `topic`"));
    assert_eq!(paying(URL).check_for_items(), Ok(()));
}
