//! Matches a request's method and path to a route or a mounted handler, or else makes the 404, 405 or OPTIONS response.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use http::header::{ACCEPT, ALLOW};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};

use super::path::{encode_template, normalize};
use super::suffix::{self, suffixes};
use super::{MountKind, RouteInfo};
use crate::error::{Error, Mistakes, Result};
use crate::support::syntax::{is_plain_path, items, parameter_names, with_path};
use crate::web::request::Parameters;
use crate::web::response::{IntoResponse, Response};

/// Finds a request's route. Each method has a tree of its own, so `POST /orders/new` does not hide
/// `GET /orders/{id}`.
#[derive(Default)]
pub(crate) struct Router {
    routes: Vec<RouteInfo>,
    trees: Vec<(Method, matchit::Router<Target>)>,
    in_trees: Vec<RouteId>,
    /// Every literal that follows a parameter in some route, as a normalized path has it.
    suffixes: BTreeSet<String>,
    /// The routes again, with a tree for each method and choice of suffixes. Once matchit has taken the suffix of
    /// `/{id}.json` it tries no other, and so would miss `/{id}/lines` for `/a.json/lines`. Made on first use.
    by_suffixes: OnceLock<Vec<(Method, matchit::Router<Target>)>>,
    /// Sorted with the longest prefix first.
    mounts: Vec<Mounted>,
}

/// The index of a route, in the order in which the routes were added.
#[derive(Clone, Copy)]
pub(crate) struct RouteId(u32);

impl RouteId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

struct Target {
    id: RouteId,
    has_rest: bool,
    /// A literal follows a parameter within its segment.
    has_suffix: bool,
    /// The parameters' names, in order. Listing them from a match would check each one's UTF-8 again.
    names: Box<[Box<str>]>,
}

struct Mounted {
    /// Has no trailing slash, so the root is the empty string.
    prefix: &'static str,
    id: RouteId,
    kind: MountKind,
}

impl Router {
    pub(crate) fn routes(&self) -> &[RouteInfo] {
        &self.routes
    }

    /// Adds an action's route, or a handler's if `mount` is given. A conflict with an earlier route goes to `mistakes`.
    pub(crate) fn add(
        &mut self,
        route: &RouteInfo,
        mount: Option<MountKind>,
        mistakes: &mut Mistakes,
    ) {
        let id = RouteId(self.routes.len() as u32);
        let is_valid = mount.is_none() || check_plain(route, mistakes);
        match mount.filter(|kind| !kind.is_one_route()) {
            Some(kind) => {
                let prefix = route.path.trim_end_matches('/');
                if is_valid && self.mounts.iter().any(|mount| mount.prefix == prefix) {
                    mistakes.add_at(
                        route.location,
                        format!("two things are mounted at {:?}", route.path),
                    );
                }
                self.mounts.push(Mounted { prefix, id, kind });
                self.mounts.sort_by_key(|mount| Reverse(mount.prefix.len()));
            }
            None => self.add_to_tree(route, id, mistakes),
        }
        self.routes.push(route.clone());
    }

    fn add_to_tree(&mut self, route: &RouteInfo, id: RouteId, mistakes: &mut Mistakes) {
        let tree =
            self.trees.iter().position(|(method, _)| *method == route.method).unwrap_or_else(
                || {
                    self.trees.push((route.method.clone(), matchit::Router::new()));
                    self.trees.len() - 1
                },
            );
        self.in_trees.push(id);
        self.suffixes.extend(suffixes(route.path).map(|(_, suffix)| encode_template(suffix)));
        if let Err(error) = insert(&mut self.trees[tree].1, route, id) {
            mistakes.add_at(route.location, clash(route, &self.routes, &error));
        }
    }

    /// Finds the route, and rewrites `uri` to the normalized path that matched. `Err` holds what to respond with if no
    /// route applies.
    #[inline(always)]
    pub(crate) fn find(
        &self,
        method: &Method,
        headers: &HeaderMap,
        uri: &mut Uri,
        parameters: &mut Parameters,
    ) -> Result<RouteId, Box<Result<Response>>> {
        let refuse = |error| Box::new(Err(error));
        let path = normalize(uri.path()).map_err(refuse)?;
        let trimmed = path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(&path);
        let mut found = self.at(method, trimmed, parameters);
        if found.is_none() && method == Method::HEAD {
            found = self.at(&Method::GET, trimmed, parameters);
        }
        let mut matched = trimmed;
        if let Some(rest) =
            parameters.last_mut().filter(|_| found.is_some_and(|target| target.has_rest))
        {
            (matched, rest.end) = (&path, path.len() as u32);
        }
        if parameters.iter().any(|place| starts_with_separator(&path[place.start as usize..])) {
            parameters.clear();
            return Err(refuse(Error::bad_request("A parameter in the path starts with a slash.")));
        }
        let found = match found {
            Some(target) if target.has_suffix => {
                let template = self.routes[target.id.index()].path;
                if let Err(refusal) = suffix::check(template, uri.path(), &path, parameters) {
                    parameters.clear();
                    return Err(refuse(refusal));
                }
                Ok(target.id)
            }
            Some(target) => Ok(target.id),
            None => self
                .mounted(method, headers, trimmed)
                .inspect(|_| matched = &path)
                .ok_or_else(|| Box::new(self.no_action(method, trimmed))),
        };
        if matches!(path, Cow::Owned(_)) || matched.len() < path.len() {
            let too_long = || refuse(Error::new(StatusCode::URI_TOO_LONG, "The path is too long."));
            *uri = with_path(uri, matched).ok_or_else(too_long)?;
        }
        found
    }

    #[inline]
    fn at(&self, method: &Method, path: &str, parameters: &mut Parameters) -> Option<&Target> {
        let (_, tree) = self.trees.iter().find(|(candidate, _)| candidate == method)?;
        if !self.suffixes.is_empty() && self.suffixes.iter().any(|suffix| path.contains(suffix)) {
            return self.at_any_suffix(method, path, parameters);
        }
        matching(tree, path, parameters)
    }

    #[cold]
    fn at_any_suffix(
        &self,
        method: &Method,
        path: &str,
        parameters: &mut Parameters,
    ) -> Option<&Target> {
        let trees = self.by_suffixes.get_or_init(|| {
            let mut trees = BTreeMap::new();
            for &id in &self.in_trees {
                let route = &self.routes[id.index()];
                let suffixes: Vec<_> = suffixes(route.path).collect();
                let tree = trees.entry((suffixes, route.method.as_str()));
                let (_, tree) =
                    tree.or_insert_with(|| (route.method.clone(), matchit::Router::new()));
                insert(tree, route, id).expect("these routes were in one tree with more");
            }
            trees.into_values().collect()
        });
        let matches = trees.iter().filter(|(own, _)| own == method).filter_map(|(_, tree)| {
            let mut parameters = Parameters::new();
            Some((matching(tree, path, &mut parameters)?, parameters))
        });
        let ranks = |target: &Target| suffix::ranks(self.routes[target.id.index()].path);
        let (target, found) =
            matches.max_by(|(one, _), (other, _)| ranks(one).cmp(ranks(other)))?;
        *parameters = found;
        Some(target)
    }

    #[cold]
    fn mounted(&self, method: &Method, headers: &HeaderMap, path: &str) -> Option<RouteId> {
        let is_under = |mount: &&Mounted| {
            path.strip_prefix(mount.prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let mount = self.mounts.iter().find(is_under)?;
        let MountKind::Folder { has_fallback, .. } = mount.kind else { return Some(mount.id) };
        // A single-page app's `/login` is a page for GET, and an action for POST.
        let is_navigation = has_fallback
            && matches!(*method, Method::GET | Method::HEAD)
            && items(headers, ACCEPT).any(|kind| kind.contains("text/html"));
        (is_navigation || self.methods_of(path).is_empty()).then_some(mount.id)
    }

    fn methods_of(&self, path: &str) -> Vec<&str> {
        let trees = self.trees.iter().filter(|(method, _)| {
            path == "*" || self.at(method, path, &mut Parameters::new()).is_some()
        });
        trees.map(|(method, _)| method.as_str()).collect()
    }

    #[cold]
    fn no_action(&self, method: &Method, path: &str) -> Result<Response> {
        let mut allowed = self.methods_of(path);
        if allowed.is_empty() {
            return Err(Error::not_found("No route matches this path."));
        }
        allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
        allowed.push("OPTIONS");
        allowed.sort_unstable();
        allowed.dedup();
        let allow = HeaderValue::try_from(allowed.join(", "))?;
        if method == Method::OPTIONS {
            let mut response = ().into_response()?;
            response.headers_mut().insert(ALLOW, allow);
            return Ok(response);
        }
        let refusal =
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "This path does not take this method.");
        Err(refusal.with_header(ALLOW, allow))
    }
}

/// Validates a handler's path. The macros validate an action's path, but this one is given to the builder at run time.
fn check_plain(route: &RouteInfo, mistakes: &mut Mistakes) -> bool {
    let is_plain = is_plain_path(route.path);
    if !is_plain {
        let fix = "write one such as \"/assets\", with no parameters";
        mistakes.add_at(route.location, format!("{:?} is no prefix\n{fix}", route.path));
    }
    is_plain
}

/// Whether a parameter starts with a slash or a backslash, escaped or not. `Path::join` could take such a parameter for
/// an absolute path, and discard the base folder.
#[inline]
fn starts_with_separator(text: &str) -> bool {
    matches!(text.as_bytes(), [b'/' | b'\\', ..] | [b'%', b'2', b'F', ..] | [b'%', b'5', b'C', ..])
}

fn insert(
    tree: &mut matchit::Router<Target>,
    route: &RouteInfo,
    id: RouteId,
) -> Result<(), matchit::InsertError> {
    let template = encode_template(route.path);
    let names = parameter_names(&template).map(Box::from).collect();
    let (has_rest, has_suffix) = (route.path.contains("{*"), suffixes(route.path).next().is_some());
    tree.insert(template, Target { id, has_rest, has_suffix, names })
}

fn matching<'a>(
    tree: &'a matchit::Router<Target>,
    path: &str,
    parameters: &mut Parameters,
) -> Option<&'a Target> {
    let found = tree.at(path).ok()?;
    if found.params.is_empty() {
        return Some(found.value);
    }
    for value in found.value.names.iter().filter_map(|name| found.params.get(name)) {
        // `matchit` accepts an empty parameter in the middle of a path. Lily does not count that as a match.
        if value.is_empty() {
            parameters.clear();
            return None;
        }
        let start = value.as_ptr().addr() - path.as_ptr().addr();
        parameters.push(start as u32..(start + value.len()) as u32);
    }
    Some(found.value)
}

/// Explains why the tree refused `route`, naming the earlier route that it conflicts with.
fn clash(route: &RouteInfo, earlier: &[RouteInfo], error: &matchit::InsertError) -> String {
    let conflicts = |other: &&RouteInfo| {
        let mut pair = matchit::Router::new();
        other.method == route.method
            && [other.path, route.path].iter().any(|path| pair.insert(*path, ()).is_err())
    };
    match earlier.iter().find(conflicts) {
        Some(other) => format!(
            "`{route}` cannot be told apart from `{other}` ({})\nchange the method or a literal segment of one",
            other.location
        ),
        None => format!("`{route}` cannot be routed: {error}"),
    }
}
