//! Fails on a change to the `.proto` files that would break a released client.
//!
//! `released.txt` has one line for each method, field and enum value that has been released, with all that
//! its users rely on. Each must still hold. `FREEZE_API=1 cargo test -p holdfast-proto` adds the new ones.

use std::{collections::BTreeSet, env, fs};

use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorSet, ServiceDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released.txt");

type Facts = BTreeSet<String>;

fn current() -> FileDescriptorSet {
    FileDescriptorSet::decode(holdfast_proto::v1::DESCRIPTORS).unwrap()
}

fn facts(files: &FileDescriptorSet) -> Facts {
    let mut facts = Facts::new();
    for file in &files.file {
        file.service.iter().for_each(|it| add_service(&mut facts, file.package(), it));
        file.message_type.iter().for_each(|it| add_message(&mut facts, file.package(), it));
        file.enum_type.iter().for_each(|it| add_enum(&mut facts, file.package(), it));
    }
    facts
}

fn add_service(facts: &mut Facts, scope: &str, service: &ServiceDescriptorProto) {
    let side =
        |streams, name: &str| format!("{}{}", if streams { "stream " } else { "" }, &name[1..]);
    for method in &service.method {
        let input = side(method.client_streaming(), method.input_type());
        let output = side(method.server_streaming(), method.output_type());
        facts.insert(format!("{scope}.{}.{}({input}) -> {output}", service.name(), method.name()));
    }
}

fn add_message(facts: &mut Facts, scope: &str, message: &DescriptorProto) {
    let scope = format!("{scope}.{}", message.name());
    for field in &message.field {
        let presence = match (field.label(), field.oneof_index) {
            (Label::Repeated, _) => "repeated ".to_owned(),
            _ if field.proto3_optional() => "optional ".to_owned(),
            (_, Some(index)) => format!("oneof({}) ", message.oneof_decl[index as usize].name()),
            _ => String::new(),
        };
        let kind = match field.r#type() {
            Type::Message | Type::Enum => field.type_name()[1..].to_owned(),
            scalar => format!("{scalar:?}").to_lowercase(),
        };
        facts.insert(format!("{scope}.{} = {}: {presence}{kind}", field.name(), field.number()));
    }
    message.nested_type.iter().for_each(|it| add_message(facts, &scope, it));
    message.enum_type.iter().for_each(|it| add_enum(facts, &scope, it));
}

fn add_enum(facts: &mut Facts, scope: &str, values: &EnumDescriptorProto) {
    facts.extend(
        values
            .value
            .iter()
            .map(|it| format!("{scope}.{}.{} = {}", values.name(), it.name(), it.number())),
    );
}

#[test]
fn all_that_was_released_still_holds() {
    let current = facts(&current());
    let released: Facts =
        fs::read_to_string(RELEASED).unwrap().lines().map(str::to_owned).collect();
    let broken: Vec<_> = released.difference(&current).collect();
    assert!(broken.is_empty(), "released, and now changed or gone: {broken:#?}");
    if env::var_os("FREEZE_API").is_some() {
        fs::write(RELEASED, current.into_iter().map(|fact| fact + "\n").collect::<String>())
            .unwrap();
    }
}

#[test]
fn breaking_changes_are_told_from_harmless_ones() {
    fn pull(files: &mut FileDescriptorSet) -> &mut DescriptorProto {
        files.file[0]
            .message_type
            .iter_mut()
            .find(|message| message.name() == "PullRequest")
            .unwrap()
    }
    type Change = fn(&mut FileDescriptorSet);
    let cases: [(&str, bool, Change); 11] = [
        ("field removed", true, |files| drop(pull(files).field.pop())),
        ("field renamed", true, |files| pull(files).field[0].name = Some("subject".into())),
        ("field renumbered", true, |files| pull(files).field[0].number = Some(99)),
        ("field retyped", true, |files| pull(files).field[0].set_type(Type::Bytes)),
        ("field made a list", true, |files| pull(files).field[0].set_label(Label::Repeated)),
        ("enum value renumbered", true, |files| {
            files.file[0].enum_type[0].value[1].number = Some(99)
        }),
        ("method removed", true, |files| drop(files.file[0].service[0].method.pop())),
        ("method made a stream", true, |files| {
            files.file[0].service[0].method[0].server_streaming = Some(true)
        }),
        ("package renamed", true, |files| files.file[0].package = Some("other".into())),
        ("fields reordered", false, |files| pull(files).field.reverse()),
        ("field added", false, |files| pull(files).field.push(Default::default())),
    ];
    for (case, breaks, change) in cases {
        let mut changed = current();
        change(&mut changed);
        assert_eq!(!facts(&current()).is_subset(&facts(&changed)), breaks, "{case}");
    }
}
