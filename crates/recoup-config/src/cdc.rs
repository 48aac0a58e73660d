//! `cdc`, under an entry of `outbox.databases`.

use recoup::outbox::Cdc;

use crate::{Result, yaml::Node};

/// Settings, or `true` for the defaults.
pub(crate) fn cdc(node: &Node) -> Result<Option<Cdc>> {
    if node.is_scalar() {
        return Ok(node.bool()?.then(Cdc::default));
    }
    node.fields(|fields| {
        let mut cdc = Cdc { slot: fields.get("slot", Node::text)?, ..Cdc::default() };
        cdc.publication = fields.get("publication", Node::text)?;
        fields.set("max_lag", &mut cdc.max_lag, |node| node.convert("a size such as 500MB or 2GB", bytes))?;
        fields.set("existing_rows", &mut cdc.existing_rows, Node::parse)?;
        fields.set("history", &mut cdc.history, Node::bool)?;
        Ok(Some(cdc))
    })
}

fn bytes(size: &str) -> Option<u64> {
    let in_unit = |(unit, bytes)| size.strip_suffix(unit)?.trim_end().parse::<u64>().ok()?.checked_mul(bytes);
    [("MB", 1_000_000), ("GB", 1_000_000_000)].into_iter().find_map(in_unit)
}
