//! Shows the sections of an AMQP 1.0 message as JSON.
//!
//! A publisher decides what a body holds, and four bytes of it can stand for dozens of values. So the bytes that are
//! decoded and the values that are shown both have limits.

use foldhash::HashSet;
use serde_json::{Value as Json, json};
use wire::amqp10::{BodyKind, Described, Field, Map, MessageProperties, Sections, Value, section};
use wire::codec::Reader;

use super::json::ValueAsJson;

/// The largest body or footer that is decoded.
const DECODED_BYTES: usize = 1 << 20;
/// How many values of one section are shown.
const SHOWN_VALUES: usize = 10_000;
/// The largest integer that JavaScript, and any other reader with only doubles, tells from its neighbours.
const MAX_EXACT_INTEGER: u128 = (1 << 53) - 1;
/// About how much memory a value takes as JSON, without its text.
const VALUE_BYTES: usize = 128;

/// The field `amqp10` of a message in the API.
pub struct SectionsAsJson {
    pub json: Json,
    /// About how many bytes were decoded and allocated for it.
    pub cost: usize,
}

impl SectionsAsJson {
    /// `stored` is the body of a message in the encoding of AMQP 1.0. `None` if it does not consist of sections.
    pub fn of(stored: &[u8], max_body_bytes: usize) -> Option<Self> {
        let sections = Sections::split(stored).ok()?;
        let mut converter = SectionConverter::default();
        let properties = sections.properties().ok();
        let mut json = json!({
            "message_annotations": converter.map_section(sections.annotations().ok()),
            "properties": converter.properties(properties),
            "application_properties": converter.map_section(sections.application_properties().ok()),
            "footer": converter.footer(&sections),
            "body_type": match sections.body_kind {
                BodyKind::Data => "data",
                BodyKind::Sequence => "amqp-sequence",
                BodyKind::Value => "amqp-value",
            },
        });
        if let Some(body) = converter.body(&sections, max_body_bytes) {
            json["body"] = body;
        }
        json["truncated"] = converter.is_truncated.into();
        Some(Self { json, cost: converter.cost + sections.metadata_bytes() })
    }
}

/// Converts one section after the other, each until it has reached a limit.
#[derive(Default)]
struct SectionConverter {
    values_left: usize,
    /// A string uses up its length, and any other value one byte.
    bytes_left: usize,
    is_truncated: bool,
    cost: usize,
}

impl SectionConverter {
    fn begin_section(&mut self, max_bytes: usize) {
        self.values_left = SHOWN_VALUES;
        self.bytes_left = max_bytes;
    }

    /// Whether these bytes are few enough to be decoded.
    fn admits(&mut self, encoded: &[u8]) -> bool {
        let fits = encoded.len() <= DECODED_BYTES;
        if fits {
            self.cost += encoded.len();
        }
        fits
    }

    /// `map` is `None` if the section could not be decoded.
    fn map_section(&mut self, map: Option<Map<'_>>) -> Json {
        self.begin_section(usize::MAX);
        self.is_truncated |= map.is_none();
        self.map(map.unwrap_or_default())
    }

    fn properties(&mut self, given: Option<MessageProperties<'_>>) -> Json {
        self.begin_section(usize::MAX);
        self.is_truncated |= given.is_none();
        let given = given.unwrap_or_default();
        let id = |value| Some(value).filter(|value| *value != Value::Null);
        let fields = [
            ("message_id", id(given.message_id)),
            ("user_id", given.user_id.map(Value::Binary)),
            ("to", given.to.map(Value::String)),
            ("subject", given.subject.map(Value::String)),
            ("reply_to", given.reply_to.map(Value::String)),
            ("correlation_id", id(given.correlation_id)),
            ("content_type", given.content_type.map(|symbol| Value::Symbol(symbol.0))),
            ("content_encoding", given.content_encoding.map(|symbol| Value::Symbol(symbol.0))),
            ("absolute_expiry_time", given.absolute_expiry_time.map(Value::Timestamp)),
            ("creation_time", given.creation_time.map(Value::Timestamp)),
            ("group_id", given.group_id.map(Value::String)),
            ("group_sequence", given.group_sequence.map(Value::Uint)),
            ("reply_to_group_id", given.reply_to_group_id.map(Value::String)),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, self.value(value?)))).collect()
    }

    fn footer(&mut self, sections: &Sections<'_>) -> Json {
        let rest = match sections.body {
            [] => sections.bare_and_footer,
            body => {
                let body_end = body.as_ptr_range().end.addr() - sections.bare_and_footer.as_ptr().addr();
                &sections.bare_and_footer[body_end..]
            }
        };
        let footer = if self.admits(rest) { footer_in(rest) } else { None };
        self.map_section(footer)
    }

    /// `None` for a body of data, and for one that is invalid or too large.
    fn body(&mut self, sections: &Sections<'_>, max_bytes: usize) -> Option<Json> {
        if sections.body_kind == BodyKind::Data {
            return None;
        }
        if !self.admits(sections.body) || sections.body_values().any(|value| value.is_err()) {
            self.is_truncated = true;
            return None;
        }
        self.begin_section(max_bytes);
        let mut values = sections.body_values().flatten();
        match sections.body_kind {
            BodyKind::Value => values.next().map(|value| self.value(value)),
            _ => Some(self.list(values)),
        }
    }

    /// Whether another element may be shown. Call this only if there is one.
    fn has_room(&mut self) -> bool {
        let has_room = self.values_left > 0 && self.bytes_left > 0;
        self.is_truncated |= !has_room;
        has_room
    }

    fn list<'a>(&mut self, elements: impl Iterator<Item = Value<'a>>) -> Json {
        elements.map_while(|element| self.has_room().then(|| self.value(element))).collect()
    }

    fn map(&mut self, map: Map<'_>) -> Json {
        let mut names = HashSet::default();
        let mut is_object = true;
        let mut entries = Vec::new();
        for (key, value) in map.iter() {
            if !self.has_room() {
                break;
            }
            let shown_key = self.value(key);
            // A key that was cut could look like another.
            if key.as_text().is_some_and(|name| shown_key != name) {
                break;
            }
            is_object &= key.as_text().is_some_and(|name| names.insert(name));
            entries.push((shown_key, self.value(value)));
        }
        let entries = entries.into_iter();
        if is_object {
            entries.filter_map(|(key, value)| Some((key.as_str()?.to_owned(), value))).collect()
        } else {
            entries.map(|(key, value)| Json::from_iter([("key", key), ("value", value)])).collect()
        }
    }

    fn described(&mut self, described: Described<'_>) -> Json {
        let parts = [("descriptor", described.descriptor()), ("value", described.value())];
        parts.into_iter().map(|(name, part)| (name, self.value(part.unwrap_or_default()))).collect()
    }

    /// How many of so many bytes may be shown.
    fn take_bytes(&mut self, wanted: usize) -> usize {
        let taken = wanted.min(self.bytes_left);
        self.bytes_left -= taken;
        self.is_truncated |= taken < wanted;
        self.cost += taken;
        taken
    }

    fn text(&mut self, text: &str) -> Json {
        text[..text.floor_char_boundary(self.take_bytes(text.len()))].into()
    }

    /// The value has been checked, which limits the depth of this recursion.
    fn value(&mut self, value: Value<'_>) -> Json {
        self.values_left = self.values_left.saturating_sub(1);
        self.cost += VALUE_BYTES;
        if !matches!(value, Value::String(_) | Value::Symbol(_) | Value::Binary(_)) {
            self.bytes_left = self.bytes_left.saturating_sub(1);
        }
        match value {
            Value::Null => Json::Null,
            Value::Bool(flag) => flag.into(),
            Value::Ubyte(_) | Value::Ushort(_) | Value::Uint(_) | Value::Byte(_) | Value::Short(_) | Value::Int(_) => {
                value.as_integer().into()
            }
            Value::Ulong(number) => integer(number.into()),
            Value::Long(number) | Value::Timestamp(number) => integer(number.into()),
            // Widening 0.1 directly would show it as 0.10000000149011612.
            Value::Float(number) => float(number.to_string().parse().unwrap_or(number.into())),
            Value::Double(number) => float(number),
            Value::Decimal32(bits) => format!("decimal32 {:#010x}", u32::from_be_bytes(bits)).into(),
            Value::Decimal64(bits) => format!("decimal64 {:#018x}", u64::from_be_bytes(bits)).into(),
            Value::Decimal128(bits) => format!("decimal128 {:#034x}", u128::from_be_bytes(bits)).into(),
            Value::Char(code) => char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER).to_string().into(),
            Value::Uuid(bytes) => uuid(bytes),
            Value::Binary(bytes) => match str::from_utf8(bytes) {
                Ok(text) => self.text(text),
                Err(_) => json!(ValueAsJson(wire::value::Value::Bytes(&bytes[..self.take_bytes(bytes.len())]))),
            },
            Value::String(text) | Value::Symbol(text) => self.text(text),
            Value::List(list) => self.list(list.iter()),
            Value::Array(array) => self.list(array.iter()),
            Value::Map(map) => self.map(map),
            Value::Described(described) => self.described(described),
        }
    }
}

/// The footer among these sections, which is empty if they have none. `None` if they are invalid.
fn footer_in(sections: &[u8]) -> Option<Map<'_>> {
    let mut reader = Reader::new(sections);
    while let Ok(code) = reader.u8() {
        let Value::Described(found) = <Value<'_> as Field>::read_after(code, &mut reader).ok()? else { return None };
        let names = [Value::Ulong(section::FOOTER.into()), Value::Symbol("amqp:footer:map")];
        if names.contains(&found.descriptor().ok()?)
            && let Ok(Value::Map(footer)) = found.value()
        {
            return Some(footer);
        }
    }
    Some(Map::default())
}

fn integer(number: i128) -> Json {
    if number.unsigned_abs() <= MAX_EXACT_INTEGER { (number as i64).into() } else { number.to_string().into() }
}

fn float(number: f64) -> Json {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

fn uuid(bytes: [u8; 16]) -> Json {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-").into()
}
