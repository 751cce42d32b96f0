//! HTTP as an application sees it: the request, what an action takes from it, and the response.

pub(crate) mod extract;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod template;
