//! Reads the `#[serde(..)]` options that `#[validated]` depends on, such as renames. Mistakes in them are ignored here,
//! because serde reports them.

use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, LitStr, Token, WherePredicate, token};

#[derive(Default)]
pub(super) struct Serde {
    pub(super) rename: Option<String>,
    pub(super) rename_all: Option<String>,
    pub(super) rename_all_fields: Option<String>,
    pub(super) aliases: Vec<String>,
    pub(super) content: Option<String>,
    pub(super) bound: Option<Vec<WherePredicate>>,
    /// `tag` or `untagged`: the variant's name is not a key in the input.
    pub(super) hides_variants: bool,
    pub(super) is_untagged: bool,
    /// `flatten` or `transparent`: the content has no key of its own.
    pub(super) is_inline: bool,
    pub(super) is_skipped: bool,
    /// A bare `default`, which uses the `Default` trait.
    pub(super) has_default: bool,
    /// `default`, bare or with a function.
    pub(super) is_optional: bool,
    /// `with`, `deserialize_with`, `from` or `try_from`: the application's code builds the value.
    pub(super) has_own_parser: bool,
    /// The lifetimes that `borrow` lists. Empty for a bare `borrow`.
    pub(super) borrow: Option<String>,
}

impl Serde {
    pub(super) fn of(attributes: &[Attribute]) -> Self {
        let mut serde = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("serde")) {
            let _ = attribute.parse_nested_meta(|option| {
                let name = option.path.get_ident().map(Ident::to_string).unwrap_or_default();
                let value = for_deserialize(&option)?;
                let text = value.as_ref().map(LitStr::value);
                match name.as_str() {
                    "rename" => serde.rename = text.or(serde.rename.take()),
                    "rename_all" => serde.rename_all = text.or(serde.rename_all.take()),
                    "rename_all_fields" => {
                        serde.rename_all_fields = text.or(serde.rename_all_fields.take())
                    }
                    "alias" => serde.aliases.extend(text),
                    "content" => serde.content = text,
                    "tag" => serde.hides_variants = true,
                    "untagged" => (serde.hides_variants, serde.is_untagged) = (true, true),
                    "flatten" | "transparent" => serde.is_inline = true,
                    "skip" | "skip_deserializing" => serde.is_skipped = true,
                    "default" => (serde.has_default, serde.is_optional) = (text.is_none(), true),
                    "borrow" => serde.borrow = Some(text.unwrap_or_default()),
                    "with" | "deserialize_with" | "from" | "try_from" => {
                        serde.has_own_parser = true
                    }
                    "bound" if let Some(value) = value => {
                        let bounds = value.parse_with(
                            Punctuated::<WherePredicate, Token![,]>::parse_terminated,
                        )?;
                        serde.bound = Some(bounds.into_iter().collect());
                    }
                    _ => {}
                }
                Ok(())
            });
        }
        serde
    }

    /// The key of a field or a variant, under its container's `rename_all`.
    pub(super) fn key(&self, name: &Ident, rename_all: Option<&str>, is_variant: bool) -> String {
        if let Some(rename) = &self.rename {
            return rename.clone();
        }
        let name = name.unraw().to_string();
        let snake = match is_variant {
            true => name.char_indices().fold(String::new(), |mut snake, (index, c)| {
                snake.extend((index > 0 && c.is_uppercase()).then_some('_'));
                snake.push(c.to_ascii_lowercase());
                snake
            }),
            false => name.clone(),
        };
        let pascal: String =
            snake.split('_').map(|word| with_first(word, char::to_ascii_uppercase)).collect();
        match rename_all {
            Some("lowercase") => name.to_ascii_lowercase(),
            Some("UPPERCASE") => name.to_ascii_uppercase(),
            Some("PascalCase") => pascal,
            Some("camelCase") => with_first(&pascal, char::to_ascii_lowercase),
            Some("snake_case") => snake,
            Some("SCREAMING_SNAKE_CASE") => snake.to_ascii_uppercase(),
            Some("kebab-case") => snake.replace('_', "-"),
            Some("SCREAMING-KEBAB-CASE") => snake.to_ascii_uppercase().replace('_', "-"),
            _ => name,
        }
    }
}

fn with_first(word: &str, change: fn(&char) -> char) -> String {
    let mut characters = word.chars();
    characters.next().as_ref().map(change).into_iter().chain(characters).collect()
}

/// The text of `name = "text"`, or of `name(deserialize = "text")`.
fn for_deserialize(option: &ParseNestedMeta<'_>) -> syn::Result<Option<LitStr>> {
    if option.input.peek(Token![=]) {
        return option.value()?.parse().map(Some);
    }
    let mut found = None;
    if option.input.peek(token::Paren) {
        option.parse_nested_meta(|side| {
            let value = side.value()?.parse()?;
            if side.path.is_ident("deserialize") {
                found = Some(value);
            }
            Ok(())
        })?;
    }
    Ok(found)
}
