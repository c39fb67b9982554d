//! Requests of both gRPC protocols, made from JSON by their descriptions.

use std::sync::LazyLock;

use holdfast_proto::{rocketmq, v1};
use prost::{Message, encoding};
use prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto};
use serde_json::Value;

pub(super) const NATIVE: &str = "holdfast.v1";
pub(super) const ROCKETMQ: &str = "apache.rocketmq.v2";

static FILES: LazyLock<Vec<FileDescriptorProto>> = LazyLock::new(|| {
    let files = |bytes| FileDescriptorSet::decode(bytes).expect("the build wrote it").file;
    [v1::DESCRIPTORS, rocketmq::DESCRIPTORS].into_iter().flat_map(files).collect()
});

/// Each with its path.
pub(super) fn methods(
    package: &str,
) -> impl Iterator<Item = (String, &'static MethodDescriptorProto)> {
    let services =
        FILES.iter().filter(move |it| it.package() == package).flat_map(|it| &it.service);
    services.flat_map(move |service| {
        service
            .method
            .iter()
            .map(move |it| (format!("{package}.{}/{}", service.name(), it.name()), it))
    })
}

fn shape(name: &str) -> &'static DescriptorProto {
    let in_file = |file: &'static FileDescriptorProto| {
        let mut parts = name.strip_prefix(&format!(".{}.", file.package()))?.split('.');
        let find =
            |shapes: &'static [DescriptorProto], part| shapes.iter().find(|it| it.name() == part);
        let outer = find(&file.message_type, parts.next()?)?;
        parts.try_fold(outer, |outer, part| find(&outer.nested_type, part))
    };
    FILES.iter().find_map(in_file).unwrap_or_else(|| panic!("{name} is not described"))
}

/// Passes over the keys that the type does not have. Where a message is wanted, a string stands for its `name`.
pub(super) fn encode(type_name: &str, values: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in &shape(type_name).field {
        let given = if values.is_string() && field.name() == "name" {
            values
        } else {
            &values[field.name()]
        };
        let tag = field.number().unsigned_abs();
        for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
            match value {
                Value::Bool(yes) => encoding::bool::encode(tag, yes, &mut bytes),
                Value::Number(number) => {
                    encoding::uint64::encode(tag, &number.as_u64().expect("no sign"), &mut bytes)
                }
                Value::String(text) if field.type_name.is_none() => {
                    encoding::string::encode(tag, text, &mut bytes)
                }
                Value::Null => {}
                _ => encoding::bytes::encode(tag, &encode(field.type_name(), value), &mut bytes),
            }
        }
    }
    bytes
}
