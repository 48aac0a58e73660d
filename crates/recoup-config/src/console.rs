//! `console`.

use recoup::{Account, Console, Credential, Error, Project};

use crate::{Result, yaml::Node};

/// Expands the variables under `console`, but for operators' tokens, which only `serve` should need.
pub(crate) fn expand(root: &Node, env: &dyn Fn(&str) -> Option<String>) -> Result<Node> {
    let mut entries = root.entries()?;
    if let Some(console) = entries.get_mut("console").filter(|console| !console.is_scalar()) {
        *console = console.expand(&["listen", "url", "hosts"], env)?;
    }
    Ok(root.with_entries(entries))
}

pub(crate) fn console(node: &Node, project: &mut Project) -> Result<()> {
    let Project { console, console_url, .. } = project;
    if node.is_scalar() {
        let on = node.bool()?;
        console.listen.take_if(|_| !on);
        return Ok(());
    }
    node.fields(|fields| {
        fields.set("listen", &mut console.listen, |node| match &*node.text()? {
            "off" => Ok(None),
            _ => node.parse_with(Console::parse_listen).map(Some),
        })?;
        *console_url = fields.get("url", |node| node.parse_with(Console::parse_url))?;
        fields.set("hosts", &mut console.hosts, |all| all.list(|node| node.parse_with(Console::parse_host)))?;
        fields.set("operators", &mut console.operators, |all| all.named(account))
    })
}

fn account(node: &Node) -> Result<Account> {
    node.fields(|fields| {
        let rights = fields.need("rights", Node::parse)?;
        let credential = match fields.one_of(&["token", "token_sha256"])? {
            "token" => fields.need("token", |node| node.parse_with(variable))?,
            key => fields.need(key, |node| node.parse_with(Credential::parse_sha256))?,
        };
        Ok(Account { rights, credential })
    })
}

fn variable(text: &str) -> recoup::Result<Credential> {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let name = name.filter(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let remedy = "a token does not belong in a file; name a variable, as in ${ALICE_TOKEN}, or give `token_sha256`";
    name.map(|name| Credential::Variable(name.to_owned())).ok_or_else(|| Error::usage(remedy))
}
