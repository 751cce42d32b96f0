//! Parses and checks route paths. The runtime relies on these checks.

use std::fmt;

use syn::LitStr;

/// The router, matchit, renames parameters to `a` through `y` internally, so it supports no more than these.
const MOST_PARAMETERS: usize = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Literal(String),
    /// `{name}`, with the literal that follows it in its segment, which may be empty.
    Parameter(String, String),
    /// `{*name}`.
    Rest(String),
}

impl Segment {
    pub(crate) fn parameter(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Parameter(name, _) | Self::Rest(name) => Some(name),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let foreign = |ours: String| {
            Err(format!("`{text}` is another framework's syntax; in Lily write `{ours}`"))
        };
        if let Some(name) = text.strip_prefix(':') {
            return foreign(format!("{{{name}}}"));
        }
        if let Some(name) = text.strip_prefix('*') {
            let name = name.trim_start_matches('*');
            return foreign(format!("{{*{}}}", if name.is_empty() { "rest" } else { name }));
        }
        if let Some(name) = text.strip_prefix('<').and_then(|text| text.strip_suffix('>')) {
            return foreign(
                name.strip_suffix("..")
                    .map_or(format!("{{{name}}}"), |rest| format!("{{*{rest}}}")),
            );
        }
        match (text.matches('{').count(), text.matches('}').count()) {
            (0, 0) => Self::literal(text),
            (opened, closed) if opened != closed => Err(format!(
                "the braces in `{text}` do not match; a parameter is written `{{name}}`"
            )),
            (count, _) => match text.strip_prefix('{').and_then(|text| text.split_once('}')) {
                Some((inside, suffix)) if count == 1 => Self::named(inside)?.followed_by(suffix),
                _ => Err(format!(
                    "a segment has at most one parameter, at its start, as in `{{id}}.json`; take `{text}` as `{{name}}` and split it in the action"
                )),
            },
        }
    }

    fn followed_by(self, suffix: &str) -> Result<Self, String> {
        match self {
            whole if suffix.is_empty() => Ok(whole),
            // A letter or a digit could be the end of a percent-escape in the parameter.
            Self::Parameter(name, _) if suffix.starts_with(char::is_alphanumeric) => Err(format!(
                "nothing would mark where `{{{name}}}` ends; put a sign before `{suffix}`, as in `{{{name}}}.{suffix}`"
            )),
            Self::Parameter(name, _) => Self::literal(&format!("x{suffix}"))
                .map(|_| Self::Parameter(name, suffix.to_owned())),
            rest => Err(format!(
                "`{{*{}}}` takes all that follows, so `{suffix}` cannot come after it; check for that in the action",
                rest.parameter().unwrap_or_default()
            )),
        }
    }

    fn literal(text: &str) -> Result<Self, String> {
        let is_sendable = |c: char| c.is_alphanumeric() || "-._~!$&'()*+,;=:@".contains(c);
        match text.chars().find(|&c| !is_sendable(c)) {
            _ if text.is_empty() => {
                Err("the path has an empty segment; remove the doubled `/`".to_owned())
            }
            _ if matches!(text, "." | "..") => Err(format!(
                "no request can reach a `{text}` segment; write the path that it stands for"
            )),
            Some('%') => Err(format!(
                "`{text}` has an escape; write the character itself, or take it as a `{{parameter}}`"
            )),
            Some(c) => Err(format!(
                "{c:?} cannot stand in a route's path; remove it, or take the segment as a `{{parameter}}`"
            )),
            None => Ok(Self::Literal(text.to_owned())),
        }
    }

    fn named(inside: &str) -> Result<Self, String> {
        let (name, is_rest) = inside.strip_prefix('*').map_or((inside, false), |name| (name, true));
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        if name.is_empty() {
            return Err(format!("`{{{inside}}}` needs a name, as in `{{{inside}name}}`"));
        }
        if let Some((name, _)) = name.split_once(':') {
            return Err(format!(
                "a parameter takes no pattern; write `{{{name}}}`, and the argument's type will check it"
            ));
        }
        if !name.chars().all(is_word) || name.starts_with(char::is_numeric) {
            return Err(format!(
                "`{name}` cannot be an argument's name; use letters, digits and `_`, as in `{{order_id}}`"
            ));
        }
        Ok(if is_rest {
            Self::Rest(name.to_owned())
        } else {
            Self::Parameter(name.to_owned(), String::new())
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Path(pub(crate) Vec<Segment>);

impl Path {
    /// This path followed by `literal`, which is a controller's prefix or an action's own path.
    pub(crate) fn join(&self, literal: &LitStr, is_prefix: bool) -> syn::Result<Self> {
        self.join_text(&literal.value(), is_prefix)
            .map_err(|message| syn::Error::new(literal.span(), message))
    }

    pub(crate) fn join_text(&self, text: &str, is_prefix: bool) -> Result<Self, String> {
        if text.contains(char::is_whitespace) {
            return Err("a path cannot hold white space; remove it".to_owned());
        }
        if text.contains("?}") {
            return Err("a parameter cannot be optional; add a second route without it".to_owned());
        }
        if let Some((path, _)) = text.split_once('?') {
            return Err(format!(
                "a route has no query string; write {path:?}, and take a `Query<T>` argument"
            ));
        }
        let Some(relative) = text.strip_prefix('/') else {
            return Err(format!("a path starts with `/`; write \"/{text}\""));
        };
        let mut whole = self.clone();
        for text in relative.split_terminator('/') {
            whole.push(Segment::parse(text)?)?;
        }
        match whole.0.last() {
            Some(Segment::Rest(name)) if is_prefix => Err(format!(
                "`{{*{name}}}` takes all that follows, so it cannot be in a prefix; move it to the action's path"
            )),
            _ => Ok(whole),
        }
    }

    fn push(&mut self, segment: Segment) -> Result<(), String> {
        if let Some(Segment::Rest(name)) = self.0.last() {
            return Err(format!(
                "`{{*{name}}}` takes all that follows, so it must be last; write `{{{name}}}` for one segment"
            ));
        }
        if let Some(name) = segment.parameter() {
            if self.parameters().any(|(_, earlier)| earlier == name) {
                return Err(format!(
                    "`{{{name}}}` stands twice in the path, counting the controller's prefix; rename one"
                ));
            }
            if self.parameters().count() == MOST_PARAMETERS {
                return Err(format!(
                    "a path may have {MOST_PARAMETERS} parameters; move some to the query string"
                ));
            }
        }
        self.0.push(segment);
        Ok(())
    }

    /// Each parameter's name, with the index of its segment.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().enumerate().filter_map(|(index, segment)| Some((index, segment.parameter()?)))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("/");
        }
        self.0.iter().try_for_each(|segment| match segment {
            Segment::Literal(text) => write!(f, "/{text}"),
            Segment::Parameter(name, suffix) => write!(f, "/{{{name}}}{suffix}"),
            Segment::Rest(name) => write!(f, "/{{*{name}}}"),
        })
    }
}
