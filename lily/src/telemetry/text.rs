//! The time and the fields of a text line. They read as `tracing_subscriber`'s own do, at half of the cost, which an
//! access log pays for each request.

use std::cell::RefCell;
use std::error::Error;
use std::fmt;
use std::time::UNIX_EPOCH;

use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// Works the date out once a second.
pub(super) struct Clock;

impl FormatTime for Clock {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        const UP_TO_THE_POINT: usize = "2000-01-01T00:00:00.".len();
        thread_local!(static LAST: RefCell<(u64, [u8; UP_TO_THE_POINT])> = const { RefCell::new((u64::MAX, [0; _])) });
        let since_1970 = || UNIX_EPOCH.elapsed().unwrap_or_default();
        LAST.with_borrow_mut(|(second, date)| {
            let now = since_1970();
            if now.as_secs() == *second {
                writer.write_str(str::from_utf8(date).map_err(|_| fmt::Error)?)?;
                return write!(writer, "{:06}Z", now.subsec_micros());
            }
            let mut whole = String::new();
            SystemTime.format_time(&mut Writer::new(&mut whole))?;
            // `SystemTime` has read the clock again.
            if let Some(start) =
                whole.as_bytes().first_chunk().filter(|_| since_1970().as_secs() == now.as_secs())
            {
                (*second, *date) = (now.as_secs(), *start);
            }
            writer.write_str(&whole)
        })
    }
}

pub(super) struct Fields;

impl<'a> FormatFields<'a> for Fields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'a>, fields: R) -> fmt::Result {
        let mut line = Line { writer, is_empty: true, result: Ok(()) };
        fields.record(&mut line);
        line.result
    }
}

/// Writes a field that needs no escape itself, and leaves any other to the usual visitor.
struct Line<'a> {
    writer: Writer<'a>,
    is_empty: bool,
    result: fmt::Result,
}

impl<'a> Line<'a> {
    fn plain(&mut self, field: &Field, value: impl FnOnce(&mut Writer<'a>) -> fmt::Result) {
        let space = if std::mem::take(&mut self.is_empty) { "" } else { " " };
        let name =
            [space, field.name(), "="].into_iter().try_for_each(|it| self.writer.write_str(it));
        self.result = self.result.and(name).and_then(|()| value(&mut self.writer));
    }

    fn usual(&mut self, record: impl FnOnce(&mut DefaultVisitor<'_>)) {
        let mut visitor =
            DefaultVisitor::new(self.writer.by_ref(), std::mem::take(&mut self.is_empty));
        record(&mut visitor);
        self.result = self.result.and(visitor.finish());
    }
}

fn is_ordinary(field: &Field) -> bool {
    !matches!(field.name().as_bytes(), b"message" | [b'r', b'#', ..] | [b'l', b'o', b'g', b'.', ..])
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        match is_ordinary(field)
            && value.bytes().all(|it| matches!(it, b' '..=b'!' | b'#'..=b'[' | b']'..=b'~'))
        {
            true => self.plain(field, |writer| {
                ["\"", value, "\""].into_iter().try_for_each(|it| writer.write_str(it))
            }),
            false => self.usual(|visitor| visitor.record_str(field, value)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match is_ordinary(field) {
            true => self.plain(field, |writer| write!(writer, "{value:?}")),
            false => self.usual(|visitor| visitor.record_debug(field, value)),
        }
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.usual(|visitor| visitor.record_error(field, value));
    }
}
