//! `console`.

use recoup::{Credential, Rights};

use crate::{check_errors, indent, load};

#[test]
fn it_listens_on_loopback_unless_told_otherwise() {
    for (yaml, address) in [
        ("lease: 5s", Some("127.0.0.1:7311")),
        ("console: true", Some("127.0.0.1:7311")),
        ("console: { listen: 'localhost:${PORT}' }", Some("127.0.0.1:80")),
        ("console: false", None),
        ("console: { listen: off }", None),
    ] {
        let listen = load(yaml, &[("PORT", "80")]).unwrap().console.listen;
        assert_eq!(listen.map(|address| address.to_string()).as_deref(), address, "{yaml}");
    }
}

#[test]
fn a_token_is_named_and_not_read() {
    let console = load("console: { operators: { 민지: { rights: read, token: '${UNSET}' } } }", &[]).unwrap().console;
    let account = &console.operators["민지"];
    assert_eq!((account.rights, &account.credential), (Rights::Read, &Credential::Variable("UNSET".into())));
}

#[test]
fn a_token_in_the_file_is_refused_and_not_shown() {
    for line in ["token: open-sesame", "token: '${T:-open-sesame}'", "token_sha256: open-sesame"] {
        let error = load(&format!("console: {{ operators: {{ a: {{ rights: read, {line} }} }} }}"), &[]).err().unwrap();
        assert!(!error.to_string().contains("sesame"), "{error}");
    }
}

#[test]
fn mistakes_are_placed() {
    check_errors(
        |lines| format!("console:\n{}", indent(lines, 2)),
        &[
            ("listen: 7311 #!", "an IP address and a port"),
            ("url: https://example.com/recoup #!", "a URL with no path"),
            ("url: example.com #!", "a URL with no path"),
            ("hosts: ['*.example.com'] #!", "no port or wildcard"),
            ("hosts: ['example.com:80'] #!", "no port or wildcard"),
            ("operators:\n  a: { token: '${A}' } #!", "`rights` is missing"),
            ("operators:\n  a: { rights: write, token: '${A}' } #!", "unknown right"),
            ("operators:\n  a: { rights: read } #!", "needs one of `token`, `token_sha256`"),
            ("operators:\n  a: { rights: read, token: abc } #!", "does not belong in a file"),
            ("operators:\n  a: { rights: read, token_sha256: abc } #!", "64 hexadecimal digits"),
        ],
    );
}
