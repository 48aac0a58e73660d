//! A destination's `http`.

use recoup::{
    LookupRules, Secret,
    handler::{Http, Lookup, Outcomes},
};

use crate::{Result, yaml::Node};

pub(crate) fn http(node: &Node) -> Result<Http> {
    node.fields(|fields| {
        Ok(Http {
            outcomes: fields.get("outcomes", outcomes)?.unwrap_or_default(),
            lookup: fields.get("lookup", lookup)?,
            url: fields.need("url", secret_template)?,
        })
    })
}

fn outcomes(node: &Node) -> Result<Outcomes> {
    node.fields(|fields| {
        Ok(Outcomes {
            delivered: fields.get("delivered", Node::expression)?,
            accepted: fields.get("accepted", Node::expression)?,
            retry: fields.get("retry", Node::expression)?,
            refused: fields.get("refused", Node::expression)?,
        })
    })
}

fn lookup(node: &Node) -> Result<Lookup> {
    node.fields(|fields| {
        let mut rules = LookupRules::default();
        fields.set("after", &mut rules.after, Node::duration)?;
        fields.set("give_up", &mut rules.give_up, Node::duration)?;
        Ok(Lookup {
            accepted: fields.get("accepted", Node::expression)?,
            refused: fields.get("refused", Node::expression)?,
            url: fields.need("url", secret_template)?,
            delivered: fields.need("delivered", Node::expression)?,
            absent: fields.need("absent", Node::expression)?,
            rules,
        })
    })
}

/// Text that the library reads as a template. Text that it takes as it is needs [`Node::secret`].
fn secret_template(node: &Node) -> Result<Secret> {
    node.template_source().map(Secret::from)
}
