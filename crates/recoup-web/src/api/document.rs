//! The OpenAPI document: what the routes and types say of themselves, and what holds for all routes.

use serde_json::{Value, json};
use utoipa::{OpenApi, PartialSchema};

use crate::Problem;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Recoup",
        description = "Runs, items, events and incidents. Amounts are strings, and times are in UTC."
    ),
    components(schemas(Problem))
)]
struct Base;

/// The OpenAPI document of the HTTP API, as JSON.
pub fn openapi() -> String {
    let mut document = json!(Base::openapi().merge_from(super::described().into_openapi()));
    document["info"].as_object_mut().map(|info| info.remove("license"));
    document["security"] = json!([{ "token": [] }]);
    document["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
    let problem = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
    for operation in values(&mut document["paths"]).flat_map(values) {
        let responses = &mut operation["responses"];
        responses["4XX"] =
            json!({ "description": "The request was refused, and changed nothing.", "content": problem });
        responses["5XX"] = json!({ "description": "The store failed, or is out of reach.", "content": problem });
    }
    // Only a batch's report has books, and utoipa takes a flattened `Option` to be `null` or complete.
    let mut books = json!(recoup::batch::Tally::schema());
    books.as_object_mut().map(|books| books.remove("required"));
    document["components"]["schemas"]["TaskReport"]["allOf"][0] = books;
    format!("{document:#}\n")
}

fn values(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|object| object.values_mut())
}
