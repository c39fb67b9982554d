//! The two encodings of a command's header.

use std::{borrow::Cow, fmt};

use bytes::{Buf, BufMut};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
};

use super::{
    Command, Encoding, Fields, Language, Malformed,
    frame::{length, take},
};

/// Stock clients send at most about twenty.
pub(super) const FIELDS: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<'a> {
    code: i32,
    ext_fields: Option<Cow<'a, Fields>>,
    #[serde(default)]
    flag: i32,
    #[serde(default, borrow)]
    language: Cow<'a, str>,
    #[serde(default)]
    opaque: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<Cow<'a, str>>,
    #[serde(default)]
    version: i32,
}

pub(super) fn read_json(bytes: &[u8]) -> Result<Command, Malformed> {
    // Clients outside Java put any bytes in properties.
    let text = String::from_utf8_lossy(bytes);
    let header: JsonHeader =
        serde_json::from_str(&text).map_err(|error| Malformed::Json(error.column()))?;
    Ok(Command {
        code: header.code,
        encoding: Encoding::Json,
        language: match &*header.language {
            "JAVA" => Language::Java,
            "GO" => Language::Go,
            _ => Language::Other,
        },
        version: header.version,
        opaque: header.opaque,
        flag: header.flag,
        remark: header.remark.unwrap_or_default().into_owned(),
        fields: header.ext_fields.unwrap_or_default().into_owned(),
        ..Command::default()
    })
}

pub(super) fn write_json(command: &Command, out: &mut Vec<u8>) {
    let header = JsonHeader {
        code: command.code,
        ext_fields: Some(Cow::Borrowed(&command.fields)),
        flag: command.flag,
        language: "JAVA".into(),
        opaque: command.opaque,
        remark: (!command.remark.is_empty()).then(|| command.remark.as_str().into()),
        version: command.version,
    };
    serde_json::to_writer(out, &header).expect("a header is text and numbers");
}

/// ```text
/// i16 code | u8 language | i16 version | i32 opaque | i32 flag | i32 length, remark
/// i32 length of all fields | for each: i16 length, name, i32 length, value
/// ```
pub(super) fn read_binary(mut input: &[u8]) -> Result<Command, Malformed> {
    let mut command = Command {
        code: input.try_get_i16()?.into(),
        encoding: Encoding::Binary,
        language: match input.try_get_u8()? {
            0 => Language::Java,
            9 => Language::Go,
            _ => Language::Other,
        },
        version: input.try_get_i16()?.into(),
        opaque: input.try_get_i32()?,
        flag: input.try_get_i32()?,
        remark: text(take_sized(&mut input)?),
        ..Command::default()
    };
    let mut fields = take_sized(&mut input)?;
    while !fields.is_empty() {
        if command.fields.0.len() == FIELDS {
            return Err(Malformed::TooManyFields);
        }
        let name_bytes = fields.try_get_u16()?.into();
        let name = text(take(&mut fields, name_bytes)?);
        command.fields.0.push((name.into(), text(take_sized(&mut fields)?)));
    }
    Ok(command)
}

pub(super) fn write_binary(command: &Command, out: &mut Vec<u8>) {
    let short = |number: i32| i16::try_from(number).expect("our codes and version are small");
    out.put_i16(short(command.code));
    out.put_u8(0);
    out.put_i16(short(command.version));
    out.put_i32(command.opaque);
    out.put_i32(command.flag);
    out.put_u32(length(command.remark.len()));
    out.put_slice(command.remark.as_bytes());
    let fields = &command.fields.0;
    out.put_u32(length(fields.iter().map(|(name, value)| 6 + name.len() + value.len()).sum()));
    for (name, value) in fields {
        out.put_u16(length(name.len()));
        out.put_slice(name.as_bytes());
        out.put_u32(length(value.len()));
        out.put_slice(value.as_bytes());
    }
}

/// Splits off a 32-bit length and that many bytes.
pub(super) fn take_sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let bytes = input.try_get_u32()? as usize;
    take(input, bytes)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {FIELDS} fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let mut fields = Vec::with_capacity(16);
        while let Some((name, value)) = map.next_entry::<String, Option<Scalar>>()? {
            if fields.len() == FIELDS {
                return Err(de::Error::invalid_length(FIELDS + 1, &self));
            }
            fields.extend(value.map(|Scalar(value)| (name.into(), value)));
        }
        Ok(Fields(fields))
    }
}

/// A JSON string, integer or boolean, as text. Where Java writes one of them, C++ often writes another.
#[derive(Debug, Default)]
pub(crate) struct Scalar(pub(crate) String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Self)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, an integer or a boolean")
    }

    fn visit_str<E>(self, value: &str) -> Result<String, E> {
        Ok(value.to_owned())
    }

    fn visit_i64<E>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_bool<E>(self, value: bool) -> Result<String, E> {
        Ok(value.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dialect_of_cpp_is_understood() {
        let header =
            br#"{"code":10,"extFields":{"queueId":-1,"batch":"1","unitMode":false,"x":null},
            "flag":0,"language":"CPP","opaque":7,"remark":"","unknown":[1],"version":63}
        "#;
        let command = read_json(header).unwrap();
        assert_eq!((command.code, command.opaque, command.language), (10, 7, Language::Other));
        assert_eq!(command.fields.number("queueId"), Ok(-1));
        assert_eq!(command.fields.boolean("batch"), Some(true));
        assert_eq!(command.fields.boolean("unitMode"), Some(false));
        assert_eq!(command.fields.get("x"), None);
    }

    #[test]
    fn every_value_is_written_as_a_string() {
        let mut out = Vec::new();
        write_json(&Command::success().with("offset", 7), &mut out);
        let want = r#"{"code":0,"extFields":{"offset":"7"},"flag":1,"language":"JAVA","opaque":0,"version":479}"#;
        assert_eq!(String::from_utf8(out).unwrap(), want);
    }

    #[test]
    fn fields_are_bounded_in_both_encodings() {
        for count in [FIELDS, FIELDS + 1] {
            let command = (0..count).fold(Command::success(), |command, n| command.with("a", n));
            let (mut json, mut binary) = (Vec::new(), Vec::new());
            write_json(&command, &mut json);
            write_binary(&command, &mut binary);
            assert_eq!(read_json(&json).is_ok(), count == FIELDS);
            assert_eq!(read_binary(&binary).is_ok(), count == FIELDS);
        }
    }
}
