//! Where and how a card says that its agent is reached.

use super::object::{Source, same_name};
use crate::protocol::{Binding, Dialect};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub url: String,
    /// `None` for a binding that the specification does not define.
    pub binding: Option<Binding>,
    pub dialect: Dialect,
    pub tenant: Option<String>,
}

/// Takes the interfaces out of a card of any generation, and tells its dialect from their shape.
pub(super) fn take_interfaces(card: &mut Source<'_>) -> (Vec<Interface>, Dialect) {
    let intugle =
        card.members.contains_key("supported_interfaces") && !card.members.contains_key("supportedInterfaces");
    let claimed = card.text("protocolVersion").map(|version| dialect_of(&version));
    let mut interfaces = take_list(card, "supportedInterfaces", |interface| match interface.text("protocolVersion") {
        _ if intugle => Dialect::Intugle,
        Some(version) => dialect_of(&version),
        None => {
            interface.fault("protocolVersion", "is missing");
            claimed.unwrap_or(Dialect::V1)
        }
    });
    let offers_v1 = interfaces.iter().any(|interface| interface.dialect == Dialect::V1);
    if interfaces.is_empty() && !intugle {
        match claimed {
            None => card.fault("protocolVersion", "is missing"),
            Some(Dialect::V1) => card.faults.note("claims 1.0 but has the 0.3 shape"),
            Some(_) => {}
        }
    }

    let binding = binding_of(card.text("preferredTransport"));
    let main = card.text("url").map(|url| Interface { url, binding, dialect: Dialect::V03, tenant: None });
    let additional = take_list(card, "additionalInterfaces", |_| Dialect::V03);
    // Both lists usually repeat the main endpoint.
    let main = main.filter(|main| !interfaces.contains(main));
    interfaces.extend(main.clone());
    interfaces.extend(additional.into_iter().filter(|other| Some(other) != main.as_ref()));
    if interfaces.is_empty() {
        card.faults.note("names no endpoint");
    }
    let standard = if offers_v1 { Dialect::V1 } else { Dialect::V03 };
    (interfaces, if intugle { Dialect::Intugle } else { standard })
}

fn take_list(card: &mut Source<'_>, name: &str, dialect: impl Fn(&mut Source<'_>) -> Dialect) -> Vec<Interface> {
    let list = card.list(name).into_iter();
    list.filter_map(|raw| {
        let mut interface = card.child(raw, "interface ", "url")?;
        Some(Interface {
            url: interface.required_text("url", ""),
            binding: binding_of(interface.text("protocolBinding").or_else(|| interface.text("transport"))),
            dialect: dialect(&mut interface),
            tenant: interface.text("tenant"),
        })
    })
    .collect()
}

fn dialect_of(version: &str) -> Dialect {
    if version.trim_start_matches(['v', 'V', ' ']).starts_with('0') { Dialect::V03 } else { Dialect::V1 }
}

fn binding_of(name: Option<String>) -> Option<Binding> {
    let Some(name) = name else { return Some(Binding::JsonRpc) };
    [("JSONRPC", Binding::JsonRpc), ("HTTP+JSON", Binding::Rest), ("REST", Binding::Rest), ("GRPC", Binding::Grpc)]
        .into_iter()
        .find_map(|(known, binding)| same_name(known, &name).then_some(binding))
}
