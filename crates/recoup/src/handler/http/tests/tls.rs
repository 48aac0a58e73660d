//! Real handshakes, with certificates made for each test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, crypto::aws_lc_rs::default_provider, server::WebPkiClientVerifier};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

use super::*;

/// Starts a server that demands a client certificate. The folder has `ca.pem`, `other-ca.pem`, and the `.pem` and
/// `.key` of `client`, `expired` and `server`.
async fn guarded_server() -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: String, pem: String| std::fs::write(folder.path().join(name), pem).unwrap();
    let [ca, _] = ["ca", "other-ca"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(format!("{name}.pem"), ca.pem());
        ca
    });
    let [(cert, key), ..] = [("server", 4000), ("client", 4000), ("expired", 2000)].map(|(name, last_year)| {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let cert = params.signed_by(&key, &ca).unwrap();
        write(format!("{name}.pem"), cert.pem());
        write(format!("{name}.key"), key.serialize_pem());
        (cert, key)
    });

    let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
    roots.add(ca.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(verifier).with_single_cert(vec![cert.into()], key.into()).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let (mut server, listener) = Server::bind(|_| created()).await;
    server.url = server.url.replace("http", "https");
    let serving = server.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            match acceptor.accept(stream).into_fallible().await {
                Ok(stream) => drop(tokio::spawn(serving.clone().serve(stream))),
                // Closing with the request unread would reset the connection, which can overtake the alert.
                Err((_, mut stream)) => drop(stream.read_to_end(&mut Vec::new()).await),
            }
        }
    });
    (server, folder)
}

fn tls(files: [&str; 3]) -> Tls {
    let [ca, cert, key] = files.map(|name| (!name.is_empty()).then(|| name.into()));
    Tls { ca, cert, key }
}

#[tokio::test]
async fn only_a_handshake_that_both_sides_accept_sends_anything() {
    let (server, folder) = guarded_server().await;
    for (files, outcome, words) in [
        (["", "client.pem", "client.key"], NOT_APPLIED, "cannot"),
        (["other-ca.pem", "client.pem", "client.key"], NOT_APPLIED, "invalid peer certificate: UnknownIssuer"),
        (["ca.pem", "", ""], NOT_APPLIED, "CertificateRequired"),
        (["ca.pem", "expired.pem", "expired.key"], NOT_APPLIED, "CertificateExpired"),
        (["ca.pem", "client.pem", "client.key"], Outcome::Delivered, "201"),
    ] {
        let client = Http { tls: tls(files), ..server.http("/") }.open(folder.path(), TIMEOUT).unwrap();
        assert_reply(&client.send(ITEM).await, outcome, words);
        assert_eq!(server.seen().len(), usize::from(outcome == Outcome::Delivered));
    }
}

#[tokio::test]
async fn a_handshake_that_hangs_is_given_up_before_the_timeout() {
    let (silent, _listener) = Server::bind(|_| created()).await;
    let (_, folder) = guarded_server().await;
    let http = Http { tls: tls(["ca.pem", "", ""]), ..paying(&silent.url.replace("http", "https")) };
    let client = http.open(folder.path(), Duration::from_secs(2)).unwrap();
    assert_reply(&client.send(ITEM).await, NOT_APPLIED, "cannot connect within 1s");
}

#[tokio::test]
async fn certificates_are_checked_ahead() {
    let (server, folder) = guarded_server().await;
    for (files, start) in [
        (["missing.pem", "", ""], "tls.ca: cannot read missing.pem"),
        (["client.key", "", ""], "tls.ca: holds no certificate"),
        (["", "client.pem", ""], "tls.cert: needs a certificate and an unencrypted private key"),
        (["", "client.pem", "server.key"], "tls.cert: the certificate and the key cannot be used together"),
        (["", "", "client.key"], "tls.key: needs `cert`"),
        (["", "client.pem", "-----BEGIN PRIVATE KEY-----"], "tls.key: cannot read it: give the name of a file"),
    ] {
        let error = Http { tls: tls(files), ..server.http("/") }.open(folder.path(), TIMEOUT).err().expect(start);
        assert!(error.to_string().starts_with(start), "{error}");
    }
}
