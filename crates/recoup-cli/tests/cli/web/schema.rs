//! Holds each answer of the API to what the OpenAPI document says of it.

use serde_json::Value;

/// Panics unless the document has this route and status, and `body` fits its schema.
#[track_caller]
pub(super) fn check(document: &Value, method: &str, path: &str, status: u16, body: &Value) {
    let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
    let leads_here = |route: &str| {
        route.split('/').count() == parts.len()
            && route.split('/').zip(&parts).all(|(wanted, part)| wanted.starts_with('{') || wanted == *part)
    };
    let mut routes = document["paths"].as_object().unwrap().iter().filter(|(route, _)| leads_here(route));
    let operation = routes.find_map(|(_, methods)| methods.get(method)).unwrap();
    let schema = &operation["responses"][status.to_string()]["content"]["application/json"]["schema"];
    assert!(schema.is_object() && fits(document, schema, body), "{method} {path}: {body} does not fit {schema}");
}

/// The keywords of JSON Schema that the document uses for responses.
fn fits(document: &Value, schema: &Value, value: &Value) -> bool {
    let fields = || value.as_object().into_iter().flatten();
    schema.as_object().unwrap().iter().all(|(keyword, rule)| {
        let mut each = rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice).iter();
        match keyword.as_str() {
            "$ref" => fits(document, document.pointer(&rule.as_str().unwrap()[1..]).unwrap(), value),
            "allOf" => each.all(|schema| fits(document, schema, value)),
            "oneOf" => each.filter(|schema| fits(document, schema, value)).count() == 1,
            "enum" => each.any(|allowed| allowed == value),
            "type" => each.any(|name| name == type_of(value)),
            "required" => !value.is_object() || each.all(|name| value.get(name.as_str().unwrap()).is_some()),
            "items" => value.as_array().into_iter().flatten().all(|item| fits(document, rule, item)),
            "properties" => fields().all(|(name, field)| rule.get(name).is_none_or(|rule| fits(document, rule, field))),
            "additionalProperties" => fields().all(|(_, field)| fits(document, rule, field)),
            "propertyNames" => fields().all(|(name, _)| fits(document, rule, &name.as_str().into())),
            _ => true,
        }
    })
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
