//! Tracks the wire messages between the driver and the server, and edits them in the cases below. A "pooler" here is
//! one in transaction mode, and the "borrower" is the code that has checked the connection out.
//!
//! After a migration the server plans a prepared statement again, but keeps the types of its parameters. So a value
//! could be stored after conversion through its column's former type. Lily therefore inserts a check between the
//! statement's `Bind` and `Execute`, which has the server infer the types afresh and fail if they differ. The check
//! precedes the same `Sync`, so the statement runs only if the check passed. A check ahead of the `Bind` could miss a
//! migration that the `Bind` then sees, since nothing locks a function against being replaced.
//!
//! From version 18, a procedure cannot commit once a check has run in its transaction. So for a `CALL` the server
//! only describes the statement again, and the `Execute` is held back until Lily has compared the description.
//!
//! Behind a pooler, a named statement would stay in a session that goes to someone else. So there each one is
//! sent as the unnamed statement, which is parsed and described again whenever it is bound. If the description has
//! changed, the connection is closed before its transaction can commit.
//!
//! A transaction's `BEGIN` is sent with its first statement, which saves a round trip. Nothing more is sent until the
//! server has confirmed the `BEGIN`: if that were cancelled, a later statement would commit by itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio_postgres::types::Type;

use super::link::{Link, Refusal};
use super::messages::{
    ANSWERS_TO_BEGIN, BEGIN, COMPARISON, HEADER, header, put, put_command, put_comparison,
    put_description, text,
};
use crate::integrations::sql::Dialect;
use crate::support::sync::lock;

/// The prefix of Lily's own scripts. Only they may end a borrower's transaction behind a pooler.
const OWN: &[u8] = b"/*lily";
/// The prefix of those scripts of Lily's whose `CommandComplete` and `RowDescription` answers are withheld from the
/// driver, which then need not parse them.
pub(super) const QUIET: &str = "/*lily*/";

/// Parameter types that need no check. Such a value means the same in any column that accepts it, and its Rust type
/// fits no other SQL type. So preparing the statement again would either change nothing or reject the value.
const UNAMBIGUOUS: [Type; 6] =
    [Type::BOOL, Type::INT2, Type::INT4, Type::INT8, Type::OID, Type::UUID];

pub(super) struct Protocol {
    link: Arc<Link>,
    /// The driver's named statements, by their names.
    statements: BTreeMap<Box<[u8]>, Statement>,
    /// The request that is being written.
    next: Request,
    /// The requests that were written and have not had their `ReadyForQuery`, oldest first.
    sent: VecDeque<Request>,
    /// A `BEGIN` was written and is not yet confirmed.
    is_beginning: bool,
    /// A `CALL` is bound, and waits for its description to be compared.
    is_comparing: bool,
    /// Whether `lily_compare` is prepared. After a failed check it may not be, as after `DEALLOCATE ALL`.
    has_comparison: bool,
    /// Whether `Link::undo` may be set. The next statement that is sent must clear it.
    has_undo: bool,
}

#[derive(Default)]
struct Statement {
    /// The body of its `Parse`, after the name.
    definition: Box<[u8]>,
    description: Description,
    check: Check,
    ends_transaction: bool,
}

/// How a statement's parameters are checked after its `Bind`.
#[derive(Default)]
enum Check {
    #[default]
    None,
    /// The server compares the parameters' types with these OIDs, which are written as an array literal.
    OnServer(String),
    /// The server describes the statement, and Lily compares that.
    ByDescription,
}

/// The bodies of a statement's `ParameterDescription` and `RowDescription`.
#[derive(Clone, Default)]
struct Description {
    parameters: Box<[u8]>,
    columns: Box<[u8]>,
}

/// The messages up to a `Sync`, or one simple query.
#[derive(Default)]
struct Request {
    /// The request runs SQL, and so may begin or end a transaction.
    executes: bool,
    /// The name of the statement that the request prepares.
    prepares: Option<Box<[u8]>>,
    /// How many of the next answers are to messages that Lily inserted, and so are withheld from the driver.
    hidden: u8,
    /// The value that `hidden` takes once `BindComplete` has arrived.
    hidden_after_bind: u8,
    /// `BindComplete` is withheld until the check has passed, since the driver takes it as the start of a row stream.
    defers_bind: bool,
    /// The request was pushed to `Protocol::sent` before its `Sync`, and must not be pushed again.
    is_listed: bool,
    /// The SQL that restores the transaction, if the request fails before its statement runs.
    undo: Option<&'static str>,
    is_quiet: bool,
    /// The request has a `COMMIT` or a `ROLLBACK` that the borrower wrote.
    ends_transaction: bool,
    has_committed: bool,
    /// Lily inserted the whole request, so its `ReadyForQuery` is withheld from the driver too.
    is_hidden: bool,
    /// The request binds a named statement, and `BindComplete` has not arrived yet.
    is_binding: bool,
    /// The description from when the statement was prepared, which the server's new description must match.
    expected: Option<Box<Description>>,
}

impl Protocol {
    pub(super) fn new(link: Arc<Link>) -> Self {
        let (statements, next, sent) = Default::default();
        Self {
            link,
            statements,
            next,
            sent,
            is_beginning: false,
            is_comparing: false,
            has_comparison: false,
            has_undo: false,
        }
    }

    /// Whether the messages that `send` returned must still be held back.
    pub(super) fn is_holding(&self) -> bool {
        self.is_beginning || self.is_comparing || self.is_ending()
    }

    /// Whether the last request has the borrower's own `COMMIT` or `ROLLBACK`. Later messages wait for its answer, or
    /// their statement would run outside a transaction and commit by itself.
    fn is_ending(&self) -> bool {
        self.sent.back().is_some_and(|request| request.ends_transaction)
    }

    pub(super) fn expects_answer(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Appends the driver's `messages` to `out`, with Lily's edits. Returns the messages that must be held back for
    /// now.
    pub(super) fn send<'a>(&mut self, mut messages: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        let is_behind_pooler = self.link.is_behind_pooler();
        let mut is_between_requests = !self.next.is_listed;
        // The startup message has no tag. It begins with its length, whose first byte is zero.
        while let Some((tag @ 1.., length)) = header(messages) {
            // The request that carries the `BEGIN` has `executes` set. Without that flag, this is a later request.
            if self.is_comparing || self.is_ending() || self.is_beginning && !self.next.executes {
                return messages;
            }
            if is_between_requests && self.link.must_begin.load(SeqCst) {
                self.begin(tag == b'Q', out);
            }
            is_between_requests = matches!(tag, b'Q' | b'S');
            let message;
            (message, messages) = messages.split_at(length);
            let ends_transaction = ends_transaction(tag, &message[HEADER..]);
            if ends_transaction && is_behind_pooler && self.link.is_transaction_managed.load(SeqCst)
            {
                // The pooler would pass the session on at once, with all that the borrower has set.
                self.link.refuse(Refusal::EndedByBorrower);
                return &[];
            }
            self.next.ends_transaction |= ends_transaction;
            match self.note(tag, &message[HEADER..]) {
                Some((before, name, after)) => {
                    let put_message = |out: &mut Vec<u8>| match is_behind_pooler {
                        true => put(out, tag, &[before, b"\0", after]),
                        false => out.extend_from_slice(message),
                    };
                    if tag == b'B' { self.bind(name, put_message, out) } else { put_message(out) }
                }
                None => out.extend_from_slice(message),
            }
        }
        out.extend_from_slice(messages);
        &[]
    }

    /// Writes a `BEGIN`. With `alone` it gets a `Sync` of its own, as it must before a simple query.
    fn begin(&mut self, alone: bool, out: &mut Vec<u8>) {
        self.link.status.store(b'T', SeqCst);
        self.link.must_begin.store(false, SeqCst);
        self.is_beginning = true;
        out.extend_from_slice(BEGIN);
        let request = Request { executes: true, hidden: ANSWERS_TO_BEGIN, ..Request::default() };
        if alone {
            put(out, b'S', &[]);
            self.sent.push_back(Request { is_hidden: true, ..request });
        } else {
            self.next = request;
        }
    }

    /// Notes one of the driver's messages. If it names a statement, this gives its body in three parts, with
    /// the name in the middle.
    fn note<'a>(&mut self, tag: u8, body: &'a [u8]) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
        let name_at = match tag {
            b'P' => 0,
            b'B' => text(body).0.len() + 1,
            b'C' | b'D' if body.first() == Some(&b'S') => 1,
            _ => {
                self.next.executes |= matches!(tag, b'E' | b'Q' | b'c' | b'f');
                if matches!(tag, b'Q' | b'S') {
                    if self.next.executes && std::mem::take(&mut self.has_undo) {
                        *lock(&self.link.undo) = None;
                    }
                    self.next.is_quiet = body.starts_with(QUIET.as_bytes());
                    self.sent
                        .extend(Some(std::mem::take(&mut self.next)).filter(|it| !it.is_listed));
                }
                return None;
            }
        };
        let (before, rest) = body.split_at(name_at);
        let (name, after) = Some(text(rest)).filter(|(name, _)| !name.is_empty())?;
        match tag {
            b'P' => {
                let statement = Statement {
                    definition: after.into(),
                    ends_transaction: self.next.ends_transaction,
                    ..Statement::default()
                };
                self.statements.insert(name.into(), statement);
                self.next.prepares = Some(name.into());
            }
            b'C' => drop(self.statements.remove(name)),
            _ => {}
        }
        Some((before, name, after))
    }

    /// Writes the `Bind` of the statement `name`, with Lily's own messages around it.
    fn bind(&mut self, name: &[u8], put_bind: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
        let Some(statement) = self.statements.get(name) else { return put_bind(out) };
        let (request, is_behind_pooler) = (&mut self.next, self.link.is_behind_pooler());
        let Statement { definition, description, check, ends_transaction } = statement;
        (request.is_binding, request.ends_transaction) = (true, *ends_transaction);
        // A failure would abort the transaction. With a savepoint the statement can be prepared again.
        let has_savepoint = self.link.status.load(SeqCst) == b'T'
            && !(is_behind_pooler || self.is_beginning)
            && match check {
                Check::None => !description.columns.is_empty(),
                Check::OnServer(_) => true,
                Check::ByDescription => false,
            }
            && !self.sent.iter().any(|request| request.executes);
        if has_savepoint {
            request.undo = Some("ROLLBACK TO lily_check;RELEASE lily_check");
            request.hidden += put_command(out, "SAVEPOINT lily_check");
        } else if self.is_beginning {
            request.undo = Some("ROLLBACK;BEGIN");
        }
        if is_behind_pooler {
            request.hidden += put_description(out, definition);
        }
        if matches!(check, Check::OnServer(_)) && !std::mem::replace(&mut self.has_comparison, true)
        {
            put(out, b'C', &[b"Slily_compare\0"]);
            put(out, b'P', &[b"lily_compare\0", COMPARISON.as_bytes(), b"\0\0\0"]);
            request.hidden += 2;
        }
        put_bind(out);
        request.hidden_after_bind = match check {
            Check::None => 0,
            Check::OnServer(ids) => put_comparison(out, definition, ids),
            Check::ByDescription => put_description(out, definition),
        };
        if has_savepoint {
            request.hidden_after_bind += put_command(out, "RELEASE lily_check");
        }
        request.defers_bind = matches!(check, Check::OnServer(_));
        let is_described = matches!(check, Check::ByDescription);
        if is_behind_pooler || is_described {
            request.expected = Some(Box::new(description.clone()));
        }
        if is_described && !is_behind_pooler {
            // `Flush` has the server answer without ending the implicit transaction.
            put(out, b'H', &[]);
            let rest = Request { executes: true, is_listed: true, ..Request::default() };
            let bound = std::mem::replace(request, rest);
            self.sent.push_back(Request { executes: true, is_listed: true, ..bound });
            self.is_comparing = true;
        }
    }

    /// Records a message from the server, and returns whether to pass it to the driver. This may change `sent_tag`.
    #[inline]
    pub(super) fn receive(&mut self, sent_tag: &mut u8, body: &[u8]) -> bool {
        let tag = *sent_tag;
        let Some(request) = self.sent.front_mut() else {
            if tag == b'K' {
                self.link.cancel_key.get_or_init(|| body.to_vec());
            }
            return true;
        };
        match tag {
            b'1' | b'2' | b'3' | b'C' | b'n' | b't' | b'T' if request.hidden > 0 => {
                request.hidden -= 1;
                self.is_beginning &= body != b"BEGIN\0";
                if request.expected.as_ref().is_some_and(|it| it.differs(tag, body)) {
                    self.link.refuse(Refusal::TypesChanged);
                }
                let is_checked = request.hidden == 0 && !request.is_binding;
                self.is_comparing &= !(is_checked && request.is_listed);
                // Pass the check's last answer, a `CloseComplete`, as the withheld `BindComplete`. Only the tags
                // differ.
                *sent_tag = b'2';
                return is_checked && request.defers_bind;
            }
            b'2' => {
                (request.is_binding, request.hidden) = (false, request.hidden_after_bind);
                return !request.defers_bind;
            }
            b'C' => {
                match body {
                    b"COMMIT\0" => {
                        request.has_committed = true;
                        self.link.commits.fetch_add(1, SeqCst);
                    }
                    b"PREPARE\0" => self.link.has_sql_statements.store(true, SeqCst),
                    _ => {}
                }
                return !request.is_quiet;
            }
            b'T' if request.is_quiet => return false,
            b't' | b'T' => {
                let name = request.prepares.as_ref();
                match name.and_then(|name| self.statements.get_mut(name)) {
                    Some(statement) if tag == b'T' => statement.description.columns = body.into(),
                    Some(statement) => statement.learn_types(body, self.link.is_behind_pooler()),
                    None => {}
                }
            }
            b'E' => self.fail(body),
            // During `COPY FROM` the server ignores a `Sync`. The driver sends another with the data's end.
            b'G' => drop(self.sent.pop_front()),
            b'Z' => {
                let Request { is_hidden, has_committed, executes, .. } =
                    self.sent.pop_front().unwrap_or_default();
                self.link.status.store(body.first().copied().unwrap_or_default(), SeqCst);
                if body == b"I" {
                    self.leave_transaction(executes, has_committed);
                }
                return !is_hidden;
            }
            _ => {}
        }
        true
    }

    fn leave_transaction(&self, executes: bool, has_committed: bool) {
        if self.link.is_behind_pooler() {
            *lock(&self.link.backend) = None;
        } else if executes && self.link.is_transaction_managed.load(SeqCst) {
            // The borrower has ended the transaction. After a rollback its earlier statements are lost, so it must
            // not succeed. After a commit its later ones get a new transaction.
            match has_committed {
                true => self.link.must_begin.store(true, SeqCst),
                false => self.link.refuse(Refusal::EndedByBorrower),
            }
        }
    }

    /// Handles an `ErrorResponse`. The server then skips to the request's `Sync`, so no more hidden answers come.
    #[cold]
    fn fail(&mut self, fields: &[u8]) {
        let is_last = !self.sent.iter().skip(1).any(|request| request.executes);
        let Some(request) = self.sent.front_mut() else { return };
        if self.is_beginning && request.hidden > 0 {
            self.link.cut();
        }
        self.is_comparing &= !(request.is_listed && (request.is_binding || request.hidden > 0));
        let in_check = std::mem::take(&mut request.hidden) > 0;
        if let Some(name) = request.prepares.take() {
            self.statements.remove(&name);
        }
        let code = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C"));
        let code = code.unwrap_or_default();
        let is_stale = may_be_stale(code) && (in_check || request.is_binding && code != MISMATCH);
        self.has_comparison &= !(in_check || is_stale);
        // After `MISMATCH` at `Bind`, clear the cache but do not retry. A value that the parameter's old type rejects,
        // such as a new enum label, may suit the new type at the next call.
        self.link
            .has_stale_cache
            .fetch_or(is_stale || request.is_binding && code == MISMATCH, SeqCst);
        if is_stale && !self.link.is_behind_pooler() {
            *lock(&self.link.undo) = request.undo.filter(|_| is_last);
            self.has_undo = true;
            self.link.stale_statements.fetch_add(1, SeqCst);
        }
    }
}

impl Description {
    fn differs(&self, tag: u8, body: &[u8]) -> bool {
        match tag {
            b't' => *self.parameters != *body,
            b'T' | b'n' => *self.columns != *body,
            _ => false,
        }
    }
}

impl Statement {
    /// `types` is a `ParameterDescription`: a count and that many type ids, as at the end of a `Parse`.
    fn learn_types(&mut self, types: &[u8], is_behind_pooler: bool) {
        let ids = types.get(2..).unwrap_or_default().as_chunks().0.iter();
        let ids = ids.map(|id| u32::from_be_bytes(*id));
        let is_unambiguous = |id| UNAMBIGUOUS.iter().any(|known| known.oid() == id);
        self.description.parameters = types.into();
        self.check = if ids.clone().all(is_unambiguous) {
            Check::None
        } else if is_behind_pooler || is_call(&String::from_utf8_lossy(text(&self.definition).0)) {
            Check::ByDescription
        } else {
            let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
            Check::OnServer(format!("{{{}}}", ids.join(",")))
        };
    }
}

/// Whether the message holds SQL of the borrower's that ends a transaction.
fn ends_transaction(tag: u8, body: &[u8]) -> bool {
    let sql = match tag {
        b'P' => text(text(body).1).0,
        b'Q' if !body.starts_with(OWN) => text(body).0,
        _ => return false,
    };
    Dialect::Postgres.controls_transaction(&String::from_utf8_lossy(sql), false)
}

/// The SQLSTATE `invalid_text_representation`, with which `COMPARISON` fails when the types differ.
const MISMATCH: &[u8] = b"22P02";

/// Whether a migration can cause this SQLSTATE: through changed parameters or columns, a statement or a type that is
/// gone, or SQL that no longer fits its types.
pub(super) fn may_be_stale(code: &[u8]) -> bool {
    matches!(code, MISMATCH | b"0A000" | b"26000" | b"XX000" | [b'4', b'2', ..])
}

/// Whether `sql` is a `CALL`. A procedure may fail after it has committed part of its work, so most errors do not allow
/// a retry. A `CALL` is therefore never cached, which leaves a migration little time to make it stale.
pub(super) fn is_call(sql: &str) -> bool {
    Dialect::Postgres.first_word(sql).eq_ignore_ascii_case("call")
}
