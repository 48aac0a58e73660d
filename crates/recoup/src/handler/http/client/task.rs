//! The request of an `http` task, undo or callback. It may borrow a destination's address and credentials.

use std::time::Duration;

use indexmap::IndexMap;
use recoup_core::course::Verdict;

use super::{
    super::{Outcomes, response::scrub},
    Address, Answer, Blueprint, Body, Client, Exchange, Headers, Http, Method, Secrets, Subject,
};
use crate::{
    Destination, Error, Expression, Failure, Map, Result, Scope, Secret, Target, Template, Value,
    context::Held,
    define::{Names, Under},
    dispatch::idempotency_key,
    unknown_name,
};

/// One HTTP request. Its `Idempotency-Key` is the same on every retry, and new after an undo or a `clear`.
///
/// ```
/// use recoup::{Task, handler::Request};
///
/// let close_day = Task::new(Request::new("/days/{{ date }}/close").to("bank"));
/// ```
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The destination whose host, headers, `auth`, `signing` and `tls` it uses.
    pub to: Option<String>,
    /// A template. With `to` it is a path, read as a link on the destination's URL would be.
    pub url: String,
    /// By default POST if there is a body, and otherwise GET.
    pub method: Option<Method>,
    /// Templates by name, laid over the destination's.
    pub headers: IndexMap<String, Secret>,
    /// What is sent, as JSON or in the destination's format.
    pub body: Option<Template>,
    /// A condition on `response`. By default any 2xx status is a success.
    pub success: Option<Expression>,
    /// What later tasks get, as templates that see `response`.
    pub outputs: IndexMap<String, Template>,
}

/// A [`Request`], ready to be made.
pub(crate) struct Caller {
    client: Client,
    request: Request,
    timeout: Duration,
}

impl Request {
    /// A GET of `url`.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }

    /// Uses a destination's address and credentials.
    #[must_use]
    pub fn to(mut self, destination: &str) -> Self {
        self.to = Some(destination.to_owned());
        self
    }

    /// The settings that it borrows, and their timeout.
    fn borrowed(&self, names: &Names<'_>) -> Result<(Http, Duration)> {
        let destinations = &names.project().destinations;
        let own;
        let destination = match &self.to {
            Some(name) => {
                let unknown = || Error::usage(unknown_name("destination", name, destinations.keys())).under("to");
                destinations.get(name).ok_or_else(unknown)?
            }
            None => {
                own = Destination::http(Http::new(
                    Address::parse(&self.url, &names.roots()).under("url")?.start.as_str(),
                ));
                &own
            }
        };
        let Target::Http(http) = &destination.target else {
            return Err(Error::usage("this is not an `http` destination").under("to"));
        };
        Ok((Http { lookup: None, outcomes: Outcomes::default(), ..Http::clone(http) }, destination.timeout))
    }

    fn address(&self, borrowed: &Address, roots: &[&str]) -> Result<Address> {
        if self.to.is_none() {
            return Address::parse(&self.url, roots);
        }
        if self.url.split(['?', '{']).next().is_some_and(|start| start.contains("://")) {
            return Err(Error::usage("with `to`, give only a path: the destination's credentials stay with its host"));
        }
        let (folder, path) = self.url.strip_prefix('/').map_or((".", &*self.url), |path| ("/", path));
        let folder = borrowed.start.join(folder).map_err(Error::usage)?;
        Address::parse(&format!("{}{}{path}", folder.origin().ascii_serialization(), folder.path()), roots)
    }
}

impl Caller {
    pub(crate) fn open(request: &Request, names: &Names<'_>) -> Result<Self> {
        let (http, timeout) = request.borrowed(names)?;
        let mut client = http.open(&names.project().base, timeout)?;
        let names = names.with(&["idempotency_key"]);
        let (roots, borrowed, secrets) = (names.roots(), &client.send.blueprint, &mut Secrets::default());
        let address = request.address(&borrowed.address, &roots).under("url")?;
        names.template(&address.template).under("url")?;
        let own = Headers::parse(&request.headers, &roots, secrets).under("headers")?;
        own.templates().try_for_each(|header| names.template(header)).under("headers")?;
        let method = request.method.unwrap_or(if request.body.is_some() { Method::Post } else { Method::Get });
        let parse = |body| names.template(body).and_then(|()| Body::parse(body, method, http.format, &roots, secrets));
        let body = request.body.as_ref().map(parse).transpose().under("body")?.unwrap_or(Body::None);
        let of_reply = names.with(&["response"]);
        request.success.iter().try_for_each(|success| of_reply.expression(success)).under("success")?;
        for (name, output) in &request.outputs {
            of_reply.template(output).under(name).under("outputs")?;
        }
        let headers = Headers([borrowed.headers.0.clone(), own.0].concat());
        let idempotency_header = borrowed.idempotency_header.clone();
        client.send.blueprint = Blueprint { method, address, headers, body, format: http.format, idempotency_header };
        Ok(Self { client, request: request.clone(), timeout })
    }

    /// The timeout of a task that has no other.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Makes the request, and gives the verdict with a line for the log.
    pub(crate) async fn call(&self, held: &Held) -> (Verdict, String) {
        let (task, client) = (&held.context, &self.client);
        let key = format!("{}/{}", task.run_id(), task.task());
        let idempotency_key = idempotency_key(&held.generation.to_string(), &key);
        let subject = Subject { key: Some(&key), idempotency_key: &idempotency_key, body: b"", event: None };
        let mut vars = Map::clone(&task.vars);
        vars.extend(subject.vars(false));
        let Exchange { reply, mut vars, credential } = match client.request_with(&client.send, subject, vars).await {
            Ok(exchange) => exchange,
            Err(failure) => return (Error::failed(client.failed(&failure).note).into(), String::new()),
        };
        let Answer { status, mut response, flaw, .. } = Answer::read(reply).await;
        scrub(&mut response, &credential.secrets);
        let text = response.get("text").and_then(Value::as_str).unwrap_or_default();
        let note = credential.secrets.note(format!("status {status} {text}").trim_end());
        vars.insert("response".into(), response);
        let judge = || {
            let scope = Scope::new(&vars);
            let by_status = Ok((200..300).contains(&status));
            if !self.request.success.as_ref().map_or(by_status, |success| success.test(scope).under("success"))? {
                return Ok(false);
            }
            for (name, output) in &self.request.outputs {
                task.set_output(name, output.render(scope).under(name).under("outputs")?);
            }
            Ok::<_, Error>(true)
        };
        let error = match judge() {
            Ok(true) => return (Verdict::Success, note + "\n"),
            Ok(false) => Error::failed(&note),
            Err(error) => Error::failed(format!("{note}: {}", flaw.unwrap_or_else(|| error.to_string()))),
        };
        (Verdict::Failed(Failure::Exit(status.into()), error), note + "\n")
    }
}
