//! Generates test values from a schema: a sample that fits it, and for each of its rules some values that break the
//! rule.

use std::collections::HashMap;

use regex_lite::Regex;
use serde_json::{Map, Value, json};

use super::document::{CHECKED, INPUTS};

/// How deep required fields are followed. Without a limit, a recursive type would never end.
const DEEPEST: usize = 12;
/// A length limit of this size or more is not tested.
const LONGEST: u64 = 100_000;
const FORMATS: [(&str, &str); 11] = [
    ("email", "a@example.com"),
    ("uri", "https://example.com/"),
    ("ip", "192.0.2.1"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
    ("date", "2020-01-01"),
    ("date-time", "2020-01-01T00:00:00Z"),
    ("partial-date-time", "2020-01-01T00:00:00"),
    ("partial-time", "00:00:00"),
    ("time", "00:00:00Z"),
];
/// How many of the first entries of `FORMATS` can come from a garde rule.
const FORMATS_OF_RULES: usize = 5;

/// How to fill in what a schema leaves open.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Whether the optional fields beside the tested field are sent. A flattened `Option` needs all of its fields.
    fills: bool,
    /// The key to use for a map's entry.
    key: &'static str,
    /// The prefix of generated strings, which end in digits.
    prefix: &'static str,
}

impl Style {
    /// Every style, simplest first. Several are needed because the schemas of socket addresses and of map keys do not
    /// say which text they accept.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let texts = [
            ("1", ""),
            ("192.0.2.1", "192.0.2.1:"),
            ("192.0.2.1:1", "192.0.2.1:"),
            ("2001:db8::1", "[2001:db8::1]:"),
        ];
        texts
            .into_iter()
            .flat_map(|(key, prefix)| [false, true].map(|fills| Self { fills, key, prefix }))
    }
}

/// The test of one rule: complete inputs, `good` and `bad`, that differ only in the value that the rule applies to.
#[derive(Clone)]
pub(super) struct Trial {
    pub(super) field: String,
    pub(super) keyword: &'static str,
    /// The regular expression of a `pattern` rule. `good` may fail to match it, because no matching text is generated.
    pub(super) pattern: Option<String>,
    pub(super) good: Value,
    pub(super) bad: Vec<Value>,
    /// Whether at least one of `bad` is known to break the rule.
    pub(super) is_breakable: bool,
    /// An input that has the unmodified sample of the object whose field has the rule.
    pub(super) enclosing: Option<Value>,
}

impl Trial {
    fn new(keyword: &'static str, good: Value, bad: impl IntoIterator<Item = Value>) -> Self {
        let bad = bad.into_iter().collect();
        Self {
            field: String::new(),
            keyword,
            pattern: None,
            good,
            bad,
            is_breakable: true,
            enclosing: None,
        }
    }

    fn inside(self, step: &str, embed: impl Fn(Value) -> Value) -> Self {
        let (good, bad) = (embed(self.good), self.bad.into_iter().map(&embed).collect());
        let enclosing = self.enclosing.map(embed);
        Self { field: format!("{step}{}", self.field), good, bad, enclosing, ..self }
    }
}

pub(super) struct Sampler<'a> {
    definitions: &'a Map<String, Value>,
    style: Style,
    /// The trials of each type already visited. Where the type is used again, its rules either all run or none does, so
    /// a few trials are enough.
    visited: HashMap<&'a str, Vec<Trial>>,
}

impl<'a> Sampler<'a> {
    pub(super) fn new(definitions: &'a Map<String, Value>, style: Style) -> Self {
        Self { definitions, style, visited: HashMap::new() }
    }

    fn target(&self, schema: &Value) -> Option<(&'a str, &'a Value)> {
        let (name, target) =
            self.definitions.get_key_value(schema["$ref"].as_str()?.strip_prefix(INPUTS)?)?;
        Some((name, target))
    }

    /// A value of the shape that `schema` describes. Different `serial`s give different values where possible.
    pub(super) fn sample(&self, schema: &Value, serial: u64, depth: usize) -> Value {
        let given = [&schema["const"], &schema["enum"][0], &schema["examples"][0]];
        if let Some(value) =
            given.into_iter().find(|value| !value.is_null()).filter(|_| depth < DEEPEST)
        {
            return value.clone();
        } else if depth >= DEEPEST {
            return Value::Null;
        }
        let inner = |schema, serial| self.sample(schema, serial, depth + 1);
        let own = match kind(schema) {
            "string" => self.text(schema, serial),
            "integer" => json!(schema["minimum"].as_i64().unwrap_or(1).max(0) as u64 + serial),
            "number" => json!(schema["minimum"].as_f64().unwrap_or(1.0)),
            "boolean" => true.into(),
            "array" if schema["prefixItems"].is_array() => {
                list(&schema["prefixItems"]).map(|item| inner(item, serial)).collect()
            }
            "array" => (0..schema["minItems"].as_u64().unwrap_or(0).min(LONGEST))
                .map(|serial| inner(&schema["items"], serial))
                .collect(),
            "object" => (list(&schema["required"]).filter_map(Value::as_str))
                .map(|name| (name, inner(&schema["properties"][name], serial)))
                .collect(),
            _ => Value::Null,
        };
        let choices = ["oneOf", "anyOf"].map(|keyword| schema[keyword].get(0));
        let target = self.target(schema).map(|(_, target)| target);
        let parts = choices.into_iter().chain([target]).flatten().chain(list(&schema["allOf"]));
        parts.fold(own, |whole, part| merged(whole, inner(part, serial)))
    }

    /// A trial for each rule that `schema` states, at any depth.
    pub(super) fn trials(&mut self, schema: &'a Value) -> Vec<Trial> {
        if schema[CHECKED] == true {
            return Vec::new();
        }
        let mut trials = self.own_trials(schema);
        let mut whole = self.sample(schema, 0, 0);
        if let Some(properties) = schema["properties"].as_object().filter(|_| self.style.fills) {
            let all = properties.iter().map(|(name, property)| (name, self.sample(property, 0, 0)));
            whole = merged(all.collect(), whole);
        }
        if let Some((name, target)) = self.target(schema) {
            let found = if let Some(known) = self.visited.get(name) {
                known.clone()
            } else {
                self.visited.insert(name, Vec::new());
                let found = self.trials(target);
                // Keep one trial for each keyword, not one in all: a limit that the type enforces itself does not show
                // that its rules run.
                let by_keyword: HashMap<_, _> =
                    found.iter().map(|trial| (trial.keyword, trial.clone())).collect();
                self.visited.insert(name, by_keyword.into_values().collect());
                found
            };
            // A tagged variant that holds a struct has its tag in `properties`, beside the `$ref`.
            let beside = json!({ "type": "object", "properties": schema["properties"], "required": schema["required"] });
            let beside = if schema["properties"].is_object() {
                self.sample(&beside, 0, 0)
            } else {
                Value::Null
            };
            trials.extend(
                found
                    .into_iter()
                    .map(|trial| trial.inside("", |value| merged(beside.clone(), value))),
            );
        }
        let mut shared = schema.as_object().cloned().unwrap_or_default();
        shared.retain(|keyword, _| !matches!(keyword.as_str(), "oneOf" | "anyOf"));
        let shared = self.sample(&shared.into(), 0, 0);
        for part in
            ["oneOf", "anyOf", "allOf"].into_iter().flat_map(|keyword| list(&schema[keyword]))
        {
            let mut found = self.trials(part);
            // A value that breaks one variant of an untagged enum may be valid for another variant.
            let others = || list(&schema["anyOf"]).filter(|other| !std::ptr::eq(*other, part));
            found.retain_mut(|trial| {
                trial.bad.retain(|bad| !others().any(|other| self.may_take(other, bad, 0)));
                trial.keyword != "required" && !trial.bad.is_empty()
            });
            let found = found.into_iter();
            trials
                .extend(found.map(|trial| trial.inside("", |value| merged(shared.clone(), value))));
        }
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let embed = |value| merged(whole.clone(), json!({ name: value }));
            for trial in self.trials(property) {
                let mut trial = trial.inside(&format!(".{name}"), embed);
                trial.enclosing.get_or_insert_with(|| whole.clone());
                trials.push(trial);
            }
        }
        for (index, item) in list(&schema["prefixItems"]).enumerate() {
            let embed = |value| {
                let mut items = whole.clone();
                items
                    .get_mut(index)
                    .into_iter()
                    .zip([value])
                    .for_each(|(item, value)| *item = value);
                items
            };
            trials.extend(
                self.trials(item)
                    .into_iter()
                    .map(|trial| trial.inside(&format!("[{index}]"), embed)),
            );
        }
        if schema["items"].is_object() {
            let count = whole.as_array().map_or(1, Vec::len).max(1);
            let embed = |value| vec![value; count].into();
            trials.extend(
                self.trials(&schema["items"]).into_iter().map(|trial| trial.inside("[]", embed)),
            );
        }
        let patterned = schema["patternProperties"].as_object().into_iter().flat_map(Map::values);
        for entry in
            patterned.chain([&schema["additionalProperties"]]).filter(|entry| entry.is_object())
        {
            let key = self.style.key;
            let embed = |value| merged(whole.clone(), json!({ key: value }));
            trials.extend(self.trials(entry).into_iter().map(|trial| trial.inside("[]", embed)));
        }
        trials
    }

    /// Whether `value` has the shape that `schema` asks for, ignoring limits.
    fn may_take(&self, schema: &Value, value: &Value, depth: usize) -> bool {
        let takes = |schema, value| depth >= DEEPEST || self.may_take(schema, value, depth + 1);
        let is_of = |kind: &Value| match value {
            Value::Null => kind == "null",
            Value::Bool(_) => kind == "boolean",
            Value::Number(number) => kind == "number" || (kind == "integer" && !number.is_f64()),
            Value::String(_) => kind == "string",
            Value::Array(_) => kind == "array",
            Value::Object(_) => kind == "object",
        };
        let has = |name: &Value| name.as_str().and_then(|name| value.get(name)).is_some();
        let any = |keyword, fits: &dyn Fn(&Value) -> bool| {
            schema.get(keyword).is_none_or(|choices| list(choices).any(fits))
        };
        let mut fields = value.as_object().into_iter().flatten();
        (is_of(&schema["type"]) || any("type", &is_of))
            && schema.get("const").is_none_or(|only| only == value)
            && any("enum", &|choice| choice == value)
            && ["oneOf", "anyOf"].iter().all(|keyword| {
                schema.get(keyword).is_none_or(|parts| list(parts).any(|part| takes(part, value)))
            })
            && self.target(schema).is_none_or(|(_, target)| takes(target, value))
            && (!value.is_object() || list(&schema["required"]).all(has))
            && fields.all(|(name, field)| takes(&schema["properties"][name], field))
    }

    fn text(&self, schema: &Value, serial: u64) -> Value {
        let (prefix, width) =
            (self.style.prefix, schema["minLength"].as_u64().unwrap_or(0).min(1000) as usize);
        let known = FORMATS.iter().find(|(format, _)| schema["format"] == *format);
        known
            .map_or_else(|| format!("{prefix}{serial:0>width$}").into(), |(_, text)| (*text).into())
    }

    fn own_trials(&self, schema: &Value) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (keyword, step) in [("minimum", -1), ("maximum", 1)] {
            let bound = &schema[keyword];
            if is_integer_type_limit(bound, schema["format"].as_str().unwrap_or_default()) {
                continue;
            }
            let whole = bound.as_i64().and_then(|bound| bound.checked_add(step)).map(Value::from);
            let past = whole.or_else(|| {
                bound.as_f64().map(|bound| (bound + step as f64 * bound.abs().max(1.0)).into())
            });
            trials.extend(past.map(|past| Trial::new(keyword, bound.clone(), [past])));
        }
        let sized = |keyword: &str, length: u64| match keyword.ends_with("Length") {
            true => Some(Value::from("a".repeat(length as usize))),
            false if schema["prefixItems"].is_array() => None,
            false => {
                let items: Vec<_> =
                    (0..length).map(|serial| self.sample(&schema["items"], serial, 0)).collect();
                // A set drops repeated items, and would then be within its limit.
                let is_repeated =
                    schema["uniqueItems"] == true && items.len() > 1 && items[0] == items[1];
                (!is_repeated).then(|| items.into())
            }
        };
        for (keyword, step) in
            [("minLength", -1), ("maxLength", 1), ("minItems", -1), ("maxItems", 1)]
        {
            let Some(bound) = schema[keyword].as_u64().filter(|bound| *bound < LONGEST) else {
                continue;
            };
            let bad = bound.checked_add_signed(step).and_then(|length| sized(keyword, length));
            trials.extend(
                sized(keyword, bound).zip(bad).map(|(good, bad)| Trial::new(keyword, good, [bad])),
            );
        }
        let odd_texts = || {
            let printable: String = (' '..='~').collect();
            ["", " ", "a", "A", "0", "é\n", "\t\r\n\0", &printable].map(Value::from)
        };
        if FORMATS[..FORMATS_OF_RULES].iter().any(|(format, _)| schema["format"] == *format)
            && kind(schema) == "string"
        {
            trials.push(Trial::new("format", self.text(schema, 0), odd_texts()));
        }
        if let Some(pattern) = schema["pattern"].as_str().filter(|_| kind(schema) == "string") {
            // regex-lite has only ASCII character classes, so a mismatch on other text proves nothing.
            let is_breakable = Regex::new(pattern).is_ok_and(|regex| {
                odd_texts()
                    .iter()
                    .filter_map(Value::as_str)
                    .any(|text| text.is_ascii() && !regex.is_match(text))
            });
            // A `contains` rule becomes an escaped pattern, so the unescaped pattern is a text that matches it.
            let trial = Trial::new("pattern", pattern.replace('\\', "").into(), odd_texts());
            trials.push(Trial { pattern: Some(pattern.to_owned()), is_breakable, ..trial });
        }
        let whole = self.sample(schema, 0, 0);
        for name in list(&schema["required"]).filter_map(Value::as_str) {
            let mut without = whole.clone();
            without.as_object_mut().map(|fields| fields.remove(name));
            trials.push(
                Trial::new("required", whole.clone(), [without])
                    .inside(&format!(".{name}"), |value| value),
            );
        }
        trials
    }
}

/// Whether `bound` is just the limit of the integer type that `format` names, and so not a rule.
fn is_integer_type_limit(bound: &Value, format: &str) -> bool {
    let natural: &[i64] = match format {
        "uint8" => &[0, u8::MAX as i64],
        "uint16" => &[0, u16::MAX as i64],
        "int8" => &[i8::MIN as i64, i8::MAX as i64],
        "int16" => &[i16::MIN as i64, i16::MAX as i64],
        _ if format.starts_with("uint") => &[0],
        _ => &[],
    };
    natural.iter().any(|natural| bound == natural)
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The schema's type, or the first of several that is not `null`.
fn kind(schema: &Value) -> &str {
    let kinds = list(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
    kinds.into_iter().find(|kind| *kind != "null").unwrap_or_default()
}

fn merged(whole: Value, part: Value) -> Value {
    match (whole, part) {
        (Value::Object(mut whole), Value::Object(part)) => {
            whole.extend(part);
            whole.into()
        }
        (whole, Value::Null) => whole,
        (_, part) => part,
    }
}
