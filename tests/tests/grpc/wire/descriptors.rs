//! Holds our `.proto` files against those that the Python client was built from.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holdfast_tests::stock::Language;
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

/// The calls that are refused, of whose messages we declare only the status.
const REFUSED: [&str; 5] =
    ["PullMessage", "UpdateOffset", "GetOffset", "QueryOffset", "SyncLiteSubscription"];
/// The types that only those calls use.
const UNUSED: [&str; 3] = ["OffsetOption", "LiteSubscriptionAction", "QueryOffsetPolicy"];

#[test]
fn our_descriptors_match_a_published_clients() -> Result<()> {
    Language::Python.install()?;
    let home = tempfile::tempdir()?;
    let published = Language::python("descriptors.py").env("HOME", home.path()).output()?;
    ensure!(published.status.success(), "{}", String::from_utf8_lossy(&published.stderr));
    let (theirs, ours) = (facts(&published.stdout)?, facts(holdfast_proto::rocketmq::DESCRIPTORS)?);

    assert_eq!(ours.iter().filter(|fact| fact.starts_with("rpc ")).count(), 17);
    assert_eq!(ours.difference(&theirs).collect::<Vec<_>>(), [""; 0], "only in ours");
    let is_needed =
        |fact: &&String| !REFUSED.iter().chain(&UNUSED).any(|name| fact.starts_with(name));
    assert_eq!(
        theirs.difference(&ours).filter(is_needed).collect::<Vec<_>>(),
        [""; 0],
        "missing from ours"
    );
    Ok(())
}

/// A line for each method, field and enum value, with all that the wire or a generated API depends on.
fn facts(encoded: &[u8]) -> Result<BTreeSet<String>> {
    let mut facts = BTreeSet::new();
    for file in FileDescriptorSet::decode(encoded)?
        .file
        .iter()
        .filter(|it| it.package() == "apache.rocketmq.v2")
    {
        for service in &file.service {
            facts.extend(service.method.iter().map(|it| {
                let (input, output) = (
                    (it.input_type(), it.client_streaming()),
                    (it.output_type(), it.server_streaming()),
                );
                format!("rpc {}.{} {input:?} {output:?}", service.name(), it.name())
            }));
        }
        add_types(&mut facts, "", &file.message_type, &file.enum_type);
    }
    Ok(facts)
}

fn add_types(
    facts: &mut BTreeSet<String>,
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
) {
    for each in enums {
        facts.extend(
            each.value
                .iter()
                .map(|it| format!("{scope}{}.{} = {}", each.name(), it.name(), it.number())),
        );
    }
    for message in messages {
        let scope = format!("{scope}{}.", message.name());
        facts.extend(message.field.iter().map(|it| {
            // An `optional` field is the only member of a oneof of its own.
            let oneof = it.oneof_index.map(|index| message.oneof_decl[index as usize].name());
            format!(
                "{scope}{} = {} {:?} {:?} {} {oneof:?}",
                it.name(),
                it.number(),
                it.label(),
                it.r#type(),
                it.type_name()
            )
        }));
        add_types(facts, &scope, &message.nested_type, &message.enum_type);
    }
}
