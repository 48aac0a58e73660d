//! Items, and decisions on them.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use recoup::{
    Cause, Engine, ItemDetail, ItemFilter, ItemState, ItemSummary, Value,
    operate::{Amendment, Effect, ItemCommand},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes,
    input::{Assignments, chosen_ids, ensure_suited, names},
    paging::{List, Paging},
};
use crate::{App, Operator, Problem};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_items)).routes(routes!(show_item)).routes(routes!(decide_on_items))
}

/// All that are given must hold.
#[derive(Default, PartialEq, Deserialize, IntoParams, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(as = ItemFilter)]
struct Filter {
    /// In any of these states.
    #[serde(deserialize_with = "names")]
    #[param(explode = false)]
    state: Vec<ItemState>,
    /// Critical for this cause.
    cause: Option<Cause>,
    /// For this destination.
    destination: Option<String>,
    /// Of this run, or of this pipeline's latest run.
    run: Option<String>,
    /// Of this task of the run.
    task: Option<String>,
    /// With this key.
    key: Option<String>,
    /// In any open state.
    open: bool,
}

impl Filter {
    async fn resolve(self, engine: &Engine) -> Result<ItemFilter, Problem> {
        let Self { state: states, cause, destination, run, task, key, open } = self;
        engine.check_destination_filter(destination.as_deref()).await?;
        let filter = ItemFilter { states, cause, destination, run, task, key, open, ..ItemFilter::default() };
        Ok(engine.with_run_named(filter).await?)
    }
}

/// List items, oldest first
#[utoipa::path(get, path = "/items", tag = "items", params(Filter, Paging),
    responses((status = OK, description = "A page.", body = [ItemSummary])))]
async fn list_items(State(app): State<App>, List { filter, page }: List<Filter>) -> Result<Response, Problem> {
    let engine = app.engine();
    let filter = ItemFilter { after: page.after()?, limit: page.to_fetch(), ..filter.resolve(&engine).await? };
    Ok(page.of(engine.items(&filter).await?, |item| item.id))
}

/// Show an item, with every attempt and reply
#[utoipa::path(get, path = "/items/{id}", tag = "items", params(("id" = i64, Path)),
    responses((status = OK, description = "The item.", body = ItemDetail)))]
async fn show_item(State(app): State<App>, Path(id): Path<i64>) -> Answer<ItemDetail> {
    Ok(Json(app.engine().item(id).await?))
}

/// What to do with each item.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ItemCommand)]
enum Verb {
    Lookup,
    Retry,
    Amend,
    Resolve,
    Discard,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ItemOrder {
    command: Verb,
    /// The items' numbers. Give these, a filter or both.
    #[schema(min_items = 1, max_items = 1000)]
    ids: Option<Vec<i64>>,
    #[serde(default)]
    filter: Filter,
    /// Say what would happen, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// For the audit trail. Only a dry run needs none.
    why: Option<String>,
    /// From a dry run. Act only if the items that match are still just those, and unchanged.
    fingerprint: Option<String>,
    /// Act only if the one item in `ids` is still at this version.
    version: Option<i64>,
    /// For `retry` and `discard`: your word, from the provider's records, that an item in doubt was not applied.
    #[serde(default)]
    confirm_not_applied: bool,
    /// For `retry` and `amend`: for a provider that would replay its refusal under the old key.
    #[serde(default)]
    new_idempotency_key: bool,
    /// For `amend`: new values for fields of the item's row.
    #[serde(default)]
    #[schema(value_type = Object)]
    set: Assignments,
    /// For `amend`: take the body and hooks from the present configuration.
    #[serde(default)]
    from_config: bool,
    /// For `resolve`: leave the hook out, because the books were put right by hand.
    #[serde(default)]
    skip_hook: bool,
    /// For `resolve`: what the hook sees as `response`.
    #[schema(value_type = Option<Object>)]
    response: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
struct ItemsDecided {
    dry_run: bool,
    #[serde(flatten)]
    effect: Effect,
    /// Of a dry run without `version`. Send it back with the command.
    #[serde(skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

/// Look up, retry, amend, resolve or discard items
///
/// Items that the command does not suit are listed in `refusals`, and the others are still changed. If it suits none,
/// or `fingerprint` or `version` is out of date, the status is 409.
#[utoipa::path(post, path = "/items/commands", tag = "items", request_body = ItemOrder,
    responses((status = OK, description = "What was done, or would be.", body = ItemsDecided)))]
async fn decide_on_items(
    State(app): State<App>,
    operator: Operator,
    Json(given): Json<ItemOrder>,
) -> Answer<ItemsDecided> {
    let (engine, command) = (app.engine(), given.command()?);
    let (ids, order) = (given.ids()?, operator.order_unless(given.dry_run, given.why.as_deref())?);
    let filter = ItemFilter { ids, ..given.filter.resolve(&engine).await? };
    let mut fingerprint = None;
    let effect = if given.fingerprint.is_some() || (given.dry_run && given.version.is_none()) {
        let preview = engine.preview(&filter, &command).await?;
        if given.fingerprint.is_some_and(|seen| seen != preview.fingerprint) {
            return Err(Problem::new(StatusCode::CONFLICT, "the items have changed since the dry run; make another"));
        }
        fingerprint = given.dry_run.then(|| preview.fingerprint.clone());
        match &order {
            Some(order) => engine.confirm(&filter, &command, &preview, order).await?,
            None => preview.effect,
        }
    } else {
        engine.operate(&filter, given.version, &command, order.as_ref()).await?
    };
    match (effect.changed.count, effect.refusals.first()) {
        (0, None) if filter.key.is_some() || !filter.ids.is_empty() => {
            Err(Problem::not_found("no item matches all that was given"))
        }
        (0, Some(first)) if !given.dry_run => {
            Err(Problem::new(StatusCode::CONFLICT, format!("nothing was changed; item {}: {}", first.id, first.reason)))
        }
        _ => Ok(Json(ItemsDecided { dry_run: given.dry_run, effect, fingerprint })),
    }
}

impl ItemOrder {
    fn ids(&self) -> Result<Vec<i64>, Problem> {
        let ids = chosen_ids(self.ids.as_deref())?;
        if ids.is_empty() && self.filter == Filter::default() {
            return Err(Problem::bad_request("say which items: give `ids`, or a `filter`"));
        }
        if self.version.is_some() && (ids.len() != 1 || self.fingerprint.is_some()) {
            return Err(Problem::bad_request("`version` is one item's, so give exactly one id and no `fingerprint`"));
        }
        Ok(ids)
    }

    fn command(&self) -> Result<ItemCommand, Problem> {
        let Self { command, confirm_not_applied: not_applied, new_idempotency_key, from_config, skip_hook, .. } = *self;
        ensure_suited(&[
            ("confirm_not_applied", not_applied, matches!(command, Verb::Retry | Verb::Discard)),
            ("new_idempotency_key", new_idempotency_key, matches!(command, Verb::Retry | Verb::Amend)),
            ("set", !self.set.0.is_empty(), command == Verb::Amend),
            ("from_config", from_config, command == Verb::Amend),
            ("skip_hook", skip_hook, command == Verb::Resolve),
            ("response", self.response.is_some(), command == Verb::Resolve && !skip_hook),
        ])?;
        Ok(match command {
            Verb::Lookup => ItemCommand::Lookup,
            Verb::Retry => ItemCommand::Retry { not_applied, new_idempotency_key },
            Verb::Amend if self.set.0.is_empty() && !from_config => {
                return Err(Problem::bad_request("`amend` needs `set` or `from_config`"));
            }
            Verb::Amend => ItemCommand::Amend(Amendment { set: self.set.0.clone(), from_config, new_idempotency_key }),
            Verb::Resolve => {
                let response = self.response.as_ref().map(|json| Value::from_json(json.get())).transpose()?;
                ItemCommand::Resolve { skip_hook, response }
            }
            Verb::Discard => ItemCommand::Discard { not_applied },
        })
    }
}
