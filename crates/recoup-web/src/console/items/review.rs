//! Commands on items: a preview, and then exactly what was previewed or nothing.

use askama::Template;
use axum::{Form, extract::State, http::StatusCode, response::IntoResponse};
use recoup::{
    Engine, ItemFilter, ItemSummary, Sum, Value, counted,
    operate::{Amendment, Effect, ItemCommand, Preview},
};

use super::filter;
use crate::{
    App, Problem,
    console::{
        Frame, Result, look, no_such_command, page,
        params::{Params, path_of},
        parts,
    },
};

/// What a person must type before a payment in doubt is treated as unpaid.
const VOUCH: &str = "not applied";
const STALE: &str = "These items changed after you looked, so nothing was done. This is how they stand now.";
const SAMPLE: usize = 10;
/// The fields that the form has controls for, or makes anew.
const ENTERED: [&str; 5] = ["why", "vouch", "seen", "skip_hook", "new_key"];
const OPTIONS: [&str; 3] = ["command", "not_applied", "from_config"];

#[derive(Template)]
#[template(path = "item_review.html")]
struct Review {
    frame: Frame,
    form: Params,
    carried: Params,
    words: Words,
    preview: Preview,
    /// The first of the items that it takes.
    sample: Vec<ItemSummary>,
    changes: Vec<(String, String)>,
    refusal: Option<&'static str>,
    must_vouch: bool,
    /// The same preview with the items in doubt, if it leaves them out.
    with_doubtful: Option<String>,
    back: String,
}

#[derive(Template)]
#[template(path = "item_amend.html")]
struct Amend {
    frame: Frame,
    item: ItemSummary,
    row: Vec<(String, String)>,
}

#[derive(Template)]
#[template(path = "item_outcome.html")]
struct Outcome {
    frame: Frame,
    words: Words,
    effect: Effect,
    /// The run of the first item.
    run: Option<String>,
    back: String,
}

struct Words {
    verb: &'static str,
    done: &'static str,
    consequence: &'static str,
}

/// A command and what it is for, as a form gives them.
struct Request {
    filter: ItemFilter,
    command: ItemCommand,
    form: Params,
}

pub(in crate::console) async fn review(State(app): State<App>, frame: Frame) -> Result {
    frame.for_operators()?;
    let (engine, request) = (app.engine(), Request::read(frame.query.clone())?);
    if let (ItemCommand::Amend(Amendment { from_config: false, .. }), [id]) =
        (&request.command, &request.filter.ids[..])
    {
        let detail = engine.item(*id).await?;
        return page(&Amend { frame, row: look::fields(&Value::from(detail.row)), item: detail.item });
    }
    let preview = engine.preview(&request.filter, &request.command).await?;
    page(&request.review(&engine, frame, preview).await?)
}

/// An amendment's new values come by `POST` too, which keeps them out of addresses, and get their preview here.
pub(in crate::console) async fn decide(State(app): State<App>, frame: Frame, Form(form): Form<Params>) -> Result {
    let (engine, request) = (app.engine(), Request::read(form)?);
    let (form, preview) = (&request.form, engine.preview(&request.filter, &request.command).await?);
    let (status, refusal) = if !form.has("seen") {
        (StatusCode::OK, None)
    } else if form.text("seen") != preview.fingerprint {
        (StatusCode::CONFLICT, Some(STALE))
    } else if request.must_vouch(&preview) && !form.text("vouch").eq_ignore_ascii_case(VOUCH) {
        (StatusCode::BAD_REQUEST, Some("Nothing was done. Type the words to confirm what the provider told you."))
    } else if !form.has("why") {
        (StatusCode::BAD_REQUEST, Some("Nothing was done. Give a reason: it goes into the audit trail."))
    } else {
        return request.carry_out(&engine, frame, &preview).await;
    };
    let review = Review { refusal, ..request.review(&engine, frame, preview).await? };
    Ok((status, page(&review)?).into_response())
}

impl Request {
    fn read(form: Params) -> Result<Self> {
        let (not_applied, new_idempotency_key) = (form.has("not_applied"), form.has("new_key"));
        let filter = filter(&form)?;
        let command = match form.text("command") {
            "lookup" => ItemCommand::Lookup,
            "retry" => ItemCommand::Retry { not_applied, new_idempotency_key },
            "resolve" => ItemCommand::Resolve { skip_hook: form.has("skip_hook"), response: None },
            "discard" => ItemCommand::Discard { not_applied },
            "amend" if filter.ids.len() != 1 => return Err(Problem::bad_request("amend one item at a time")),
            "amend" => {
                let given = form.without(&[]).0.into_iter();
                let set =
                    given.filter_map(|(name, value)| Some((name.strip_prefix("set.")?.to_owned(), value))).collect();
                ItemCommand::Amend(Amendment { set, from_config: form.has("from_config"), new_idempotency_key })
            }
            other => return Err(no_such_command(other)),
        };
        // Items that were ticked are meant, even if they have left the filter since. The preview then says why.
        let filter = match filter.ids.is_empty() {
            true => filter,
            false => ItemFilter { ids: filter.ids, ..ItemFilter::default() },
        };
        Ok(Self { filter, command, form })
    }

    fn vouches(&self) -> Option<bool> {
        match self.command {
            ItemCommand::Retry { not_applied, .. } | ItemCommand::Discard { not_applied } => Some(not_applied),
            _ => None,
        }
    }

    fn must_vouch(&self, preview: &Preview) -> bool {
        self.vouches() == Some(true) && preview.in_doubt.count > 0
    }

    async fn review(self, engine: &Engine, frame: Frame, preview: Preview) -> Result<Review> {
        let carried = self.form.without(&ENTERED);
        let leaves_doubtful = self.vouches() == Some(false) && preview.in_doubt.count > 0;
        let changes = match &self.command {
            ItemCommand::Amend(amendment) => amendment.set.clone().into_iter().collect(),
            _ => Vec::new(),
        };
        Ok(Review {
            sample: self.sample(engine, &preview).await?,
            must_vouch: self.must_vouch(&preview),
            with_doubtful: leaves_doubtful.then(|| carried.with("not_applied", 1).on("/items/review")),
            carried: carried.with("seen", &preview.fingerprint),
            words: self.words(),
            back: self.back(),
            form: self.form,
            refusal: None,
            changes,
            preview,
            frame,
        })
    }

    async fn carry_out(self, engine: &Engine, frame: Frame, preview: &Preview) -> Result {
        let order = frame.operator.order(self.form.text("why"))?;
        let run = match self.sample(engine, preview).await?.first() {
            Some(item) => engine.item(item.id).await?.run,
            None => None,
        };
        let effect = engine.confirm(&self.filter, &self.command, preview, &order).await?;
        page(&Outcome { frame: frame.counted(engine).await?, words: self.words(), effect, run, back: self.back() })
    }

    async fn sample(&self, engine: &Engine, preview: &Preview) -> Result<Vec<ItemSummary>> {
        let Effect { changed, refused, refusals, .. } = &preview.effect;
        let first = ItemFilter { open: true, limit: Some(SAMPLE + refusals.len()), ..self.filter.clone() };
        // Past the last refusal that is listed, there is no telling which items it takes.
        let before = refusals.last().filter(|_| refused.count > refusals.len() as u64).map(|refusal| refusal.id);
        let mut items =
            if changed.count == 0 { Vec::new() } else { engine.items(&ItemFilter { before, ..first }).await? };
        items.retain(|item| refusals.iter().all(|refusal| refusal.id != item.id));
        items.truncate(SAMPLE);
        Ok(items)
    }

    /// The item or the list that the operator came from.
    fn back(&self) -> String {
        let mut list = self.form.without(&ENTERED).without(&OPTIONS).without(&["id"]);
        list.0.retain(|(name, _)| !name.starts_with("set."));
        match self.filter.ids[..] {
            [id] if list.is_empty() => format!("/items/{id}"),
            _ => list.on("/items"),
        }
    }

    fn words(&self) -> Words {
        let (verb, done, consequence) = match self.command {
            ItemCommand::Lookup => ("Look up", "looked up", "The provider is asked now, and its answer is acted on."),
            ItemCommand::Retry { .. } => (
                "Retry",
                "set to be tried again",
                "Each is sent again, with a fresh set of retries. If only its hook failed, only the hook runs again.",
            ),
            ItemCommand::Amend(_) => {
                ("Amend", "amended", "Its body, amount and hooks follow the change, and it is tried again.")
            }
            ItemCommand::Resolve { .. } => (
                "Resolve",
                "resolved",
                "Each is closed as paid, on your word, and nothing is sent. This cannot be undone.",
            ),
            ItemCommand::Discard { .. } => {
                ("Discard", "discarded", "Each is closed as unpaid, and is never sent. This cannot be undone.")
            }
        };
        Words { verb, done, consequence }
    }
}

fn count(sum: &Sum) -> String {
    counted(sum.count, "item")
}

/// The engine's reason, without its hint for the command line.
fn reason(text: &str) -> &str {
    text.strip_suffix(", then add --confirm-not-applied").unwrap_or(text)
}
