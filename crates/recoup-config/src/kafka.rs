//! A destination's `kafka`.

use recoup::handler::{Kafka, Sasl};

use crate::{Result, http::tls, yaml::Node};

pub(crate) fn kafka(node: &Node) -> Result<Kafka> {
    node.fields(|fields| {
        let switch_or_files = |node: &Node| match node.is_scalar() {
            true => Ok(node.bool()?.then(Default::default)),
            false => tls(node).map(Some),
        };
        Ok(Kafka {
            tls: fields.get("tls", switch_or_files)?.flatten(),
            sasl: fields.get("sasl", sasl)?,
            compression: fields.get("compression", Node::parse)?.unwrap_or_default(),
            cloudevents_source: fields.get("cloudevents", |node| node.fields(|it| it.need("source", Node::text)))?,
            settings: fields.get("settings", |all| all.named(Node::secret))?.unwrap_or_default(),
            brokers: fields.need("brokers", |list| list.some(Node::text))?,
        })
    })
}

fn sasl(node: &Node) -> Result<Sasl> {
    node.fields(|fields| {
        Ok(Sasl {
            mechanism: fields.need("mechanism", |node| node.parse_with(|name| name.to_uppercase().parse()))?,
            username: fields.need("username", Node::secret)?,
            password: fields.need("password", Node::secret)?,
        })
    })
}
