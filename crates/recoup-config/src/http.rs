//! A destination's `http`.

use std::path::PathBuf;

use indexmap::IndexMap;
use recoup::{
    LookupRules, Secret,
    handler::{Auth, Http, Lookup, Method, OAuth2, Outcomes, Signing, Tls},
};

use crate::{Result, yaml::Node};

pub(crate) fn http(node: &Node) -> Result<Http> {
    node.fields(|fields| {
        let mut it = Http::default();
        fields.set("method", &mut it.method, method)?;
        fields.set("headers", &mut it.headers, headers)?;
        it.body = fields.get("body", Node::template)?;
        fields.set("format", &mut it.format, Node::parse)?;
        fields.set("idempotency_header", &mut it.idempotency_header, idempotency_header)?;
        it.auth = fields.get("auth", auth)?;
        it.signing = fields.get("signing", signing)?;
        fields.set("webhook_secret", &mut it.webhook_secrets, |all| all.some(Node::secret))?;
        fields.set("tls", &mut it.tls, tls)?;
        fields.set("outcomes", &mut it.outcomes, outcomes)?;
        it.lookup = fields.get("lookup", lookup)?;
        it.url = fields.need("url", secret_template)?;
        Ok(it)
    })
}

fn outcomes(node: &Node) -> Result<Outcomes> {
    node.fields(|fields| {
        Ok(Outcomes {
            delivered: fields.get("delivered", Node::expression)?,
            accepted: fields.get("accepted", Node::expression)?,
            retry: fields.get("retry", Node::expression)?,
            refused: fields.get("refused", Node::expression)?,
            unknown: fields.get("unknown", Node::expression)?,
        })
    })
}

fn lookup(node: &Node) -> Result<Lookup> {
    node.fields(|fields| {
        let mut rules = LookupRules::default();
        fields.set("after", &mut rules.after, Node::duration)?;
        fields.set("give_up", &mut rules.give_up, Node::duration)?;
        Ok(Lookup {
            method: fields.get("method", method)?,
            headers: fields.get("headers", headers)?.unwrap_or_default(),
            body: fields.get("body", Node::template)?,
            accepted: fields.get("accepted", Node::expression)?,
            refused: fields.get("refused", Node::expression)?,
            url: fields.need("url", secret_template)?,
            delivered: fields.need("delivered", Node::expression)?,
            absent: fields.need("absent", Node::expression)?,
            rules,
        })
    })
}

fn auth(node: &Node) -> Result<Auth> {
    node.fields(|fields| match fields.one_of(&["bearer", "basic", "oauth2"])? {
        "bearer" => fields.need("bearer", Node::secret).map(Auth::Bearer),
        "basic" => fields.need("basic", basic),
        _ => fields.need("oauth2", oauth2).map(Auth::OAuth2),
    })
}

fn basic(node: &Node) -> Result<Auth> {
    node.fields(|fields| {
        let password = fields.get("password", Node::secret)?.unwrap_or_default();
        Ok(Auth::Basic { username: fields.need("username", Node::secret)?, password })
    })
}

fn oauth2(node: &Node) -> Result<OAuth2> {
    node.fields(|fields| {
        Ok(OAuth2 {
            scope: fields.get("scope", Node::names::<String>)?.map(|scopes| scopes.join(" ")),
            params: fields.get("params", |params| params.named(Node::secret))?.unwrap_or_default(),
            client_auth: fields.get("client_auth", Node::parse)?.unwrap_or_default(),
            client_secret: fields.get("client_secret", Node::secret)?.unwrap_or_default(),
            token_url: fields.need("token_url", secret_template)?,
            client_id: fields.need("client_id", Node::secret)?,
        })
    })
}

fn signing(node: &Node) -> Result<Signing> {
    node.fields(|fields| {
        let mut it = Signing::new("");
        it.secret_encoding = fields.get("secret_encoding", Node::parse)?;
        fields.set("algorithm", &mut it.algorithm, Node::parse)?;
        fields.set("message", &mut it.message, Node::template_source)?;
        fields.set("encoding", &mut it.encoding, Node::parse)?;
        fields.set("headers", &mut it.headers, headers)?;
        it.secret = fields.need("secret", Node::secret)?;
        Ok(it)
    })
}

pub(crate) fn tls(node: &Node) -> Result<Tls> {
    node.fields(|fields| {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|key| fields.get(key, |path| path.text().map(PathBuf::from)));
        Ok(Tls { ca: ca?, cert: cert?, key: key? })
    })
}

pub(crate) fn method(node: &Node) -> Result<Method> {
    node.parse_with(|name| name.to_uppercase().parse())
}

pub(crate) fn headers(node: &Node) -> Result<IndexMap<String, Secret>> {
    node.named(secret_template)
}

fn idempotency_header(node: &Node) -> Result<Option<String>> {
    match node.bool() {
        Ok(true) => Ok(Http::default().idempotency_header),
        Ok(false) => Ok(None),
        Err(_) => node.text().map(|name| Some(name).filter(|name| name != "none")),
    }
}

/// Text that the library reads as a template. Text that it takes as it is needs [`Node::secret`].
fn secret_template(node: &Node) -> Result<Secret> {
    node.template_source().map(Secret::from)
}

#[cfg(test)]
mod tests {
    use recoup::{
        Target,
        handler::{BodyFormat, ClientAuth, HmacAlgorithm, SignatureEncoding},
    };

    use super::*;

    fn load(settings: &str) -> Result<Http> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("recoup.yaml");
        let start = "destinations:\n  bank:\n    http:\n      url: https://bank.example/pay";
        std::fs::write(&path, format!("{start}\n{settings}").replace("\n|", "\n      ")).unwrap();
        match crate::load_with(&path, &|_| Some("HUSH".to_owned()))?.destinations[0].target.clone() {
            Target::Http(http) => Ok(*http),
            _ => panic!("not an HTTP destination"),
        }
    }

    #[test]
    fn every_setting_reaches_the_library() {
        let settings = [
            "|method: put",
            "|headers: { X-Version: 1.10 }",
            "|body: { ref: '{{ idempotency_key }}' }",
            "|format: form",
            "|idempotency_header: false",
            "|auth: { oauth2: { token_url: 'https://id.example', client_id: a, scope: [b, c], client_auth: body } }",
            "|signing: { secret: '${S}', secret_encoding: base64, algorithm: sha512, message: '{{ body }}' }",
            "|outcomes: { unknown: response.status == 400 }",
            "|lookup: { url: 'https://bank.example', method: PATCH, body: '{{ body }}', delivered: true, absent: false }",
        ];
        let http = load(&settings.join("\n")).unwrap();
        assert_eq!((http.method, http.format, http.idempotency_header), (Method::Put, BodyFormat::Form, None));
        assert_eq!(http.headers["X-Version"].expose(), "1.10");
        assert!(http.body.is_some() && http.outcomes.unknown.is_some());
        let Some(Auth::OAuth2(oauth2)) = http.auth else { panic!("not OAuth2") };
        assert_eq!((oauth2.scope.as_deref(), oauth2.client_auth), (Some("b c"), ClientAuth::Body));
        let Signing { secret, secret_encoding, algorithm, message, .. } = http.signing.unwrap();
        assert_eq!((secret.expose(), &*message), ("HUSH", "{{ body }}"));
        assert_eq!((secret_encoding, algorithm), (Some(SignatureEncoding::Base64), HmacAlgorithm::Sha512));
        assert_eq!(http.lookup.unwrap().method, Some(Method::Patch));
    }

    #[test]
    fn a_mistake_is_placed_on_its_line_without_its_secret() {
        for (setting, words) in [
            ("|method: PSOT", "did you mean `POST`?"),
            ("|auth: { baerer: '${T}' }", "did you mean `bearer`?"),
            ("|auth: Bearer HUSH", "expected a map"),
            ("|headers: { X-Key: '${T} {{ kye }}' }", "X-Key: unknown name"),
            ("|signing: { secret: '${T}', secret_encoding: hex }", "is not valid hex"),
            ("|tls: { ca: missing.pem }", "cannot read"),
        ] {
            let error = load(setting).unwrap_err();
            let shown = error.to_string();
            assert!(error.line() == Some(5) && shown.contains(words) && !shown.contains("HUSH"), "{shown}");
        }
    }
}
