//! The `traceparent` header: <https://www.w3.org/TR/trace-context/>. No I/O and no clock.

use http::{HeaderMap, HeaderName, HeaderValue};

/// The ids of a span and its trace. Neither id is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Context {
    pub trace: u128,
    pub span: u64,
    pub flags: u8,
}

impl Context {
    /// `None` if the header is absent, repeated or malformed.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        let only = values.next().filter(|_| values.next().is_none())?;
        Self::parse(only.to_str().ok()?)
    }

    pub fn root(is_sampled: bool) -> Self {
        let flags = if is_sampled { SAMPLED } else { 0 };
        Self { trace: fastrand::u128(1..), span: fastrand::u64(1..), flags }
    }

    pub fn child(self) -> Self {
        Self { span: fastrand::u64(1..), ..self }
    }

    pub fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub fn to_header(self) -> HeaderValue {
        let Self { trace, span, flags } = self;
        HeaderValue::try_from(format!("00-{trace:032x}-{span:016x}-{flags:02x}"))
            .expect("hex digits and hyphens are a valid header value")
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut hex = |digits| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            let is_lower_hex = field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(field, 16).ok().filter(|_| is_lower_hex)
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        // A later version may add fields, and flags that we must not pass on.
        let is_complete = version != 0 || fields.next().is_none();
        let is_valid = is_complete && version != 0xff && trace != 0 && span != 0;
        is_valid.then_some(Self { trace, span, flags: flags & (SAMPLED | RANDOM) })
    }
}

pub(super) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(super) const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const SAMPLED: u8 = 1;
const RANDOM: u8 = 2;

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "000000000000000000000000000000a1-00000000000000b2";

    #[test]
    fn a_later_version_is_passed_on_as_the_one_that_we_know() {
        let context = Context::parse(&format!("07-{IDS}-ff-more")).unwrap();
        assert_eq!(context, Context { trace: 0xa1, span: 0xb2, flags: 3 });
        assert_eq!(context.to_header(), format!("00-{IDS}-03"));
    }

    #[test]
    fn a_malformed_or_repeated_header_is_no_parent() {
        let good = format!("00-{IDS}-01");
        let edits = [("00-", "ff-"), ("00-", "0-"), ("a1", "A1"), ("a1", "00"), ("b2", "00")];
        let endings = ["", "-1", "-+1", "-011", "-01-", "-01-more"];
        let edited = edits.map(|(from, to)| good.replacen(from, to, 1));
        for text in edited.into_iter().chain(endings.map(|ending| format!("00-{IDS}{ending}"))) {
            assert_eq!(Context::parse(&text), None, "{text}");
        }

        let mut headers = HeaderMap::new();
        for is_parent in [true, false] {
            headers.append(TRACEPARENT, good.parse().unwrap());
            assert_eq!(Context::of(&headers).is_some(), is_parent);
        }
    }
}
