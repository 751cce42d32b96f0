//! Collects a macro's compile errors, and suggests corrections for misspelt names.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

/// Collects mistakes, so that independent ones are reported together.
#[derive(Default)]
pub(crate) struct Errors(Vec<syn::Error>);

impl Errors {
    pub(crate) fn add(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    /// Returns the value, or records the error and returns `None`.
    pub(crate) fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    /// What `step` returns, unless it added an error.
    pub(crate) fn unless_any<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let before = self.0.len();
        let value = step(self);
        (self.0.len() == before).then_some(value)
    }
}

impl ToTokens for Errors {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(syn::Error::to_compile_error));
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase())
    };
    let is_near =
        |candidate: &&str| distance(candidate) <= (word.len().max(candidate.len()) / 3).max(1);
    candidates.into_iter().filter(is_near).min_by_key(|candidate| distance(candidate))
}

/// Suggests the nearest candidate, or else lists them all.
pub(crate) fn suggest(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates.iter().copied()) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None => format!("expected one of `{}`", candidates.join("`, `")),
    }
}
