//! Walks an `ExportTraceServiceRequest` in place. Decoded whole, two bytes could become a hundred.

use prost::bytes::Buf;
use prost::encoding::decode_varint;

use super::spans::{MOST_EVENTS, Span};

/// The fields that lead to a span: `resource_spans`, `scope_spans`, `spans`.
const WAY_TO_SPANS: [u64; 3] = [1, 2, 2];

enum Value<'a> {
    Fixed64(u64),
    Bytes(&'a [u8]),
    Other,
}

pub fn read(body: &[u8], take: &mut dyn FnMut(Span)) -> Result<(), String> {
    descend(body, &WAY_TO_SPANS, take).ok_or("the body is no ExportTraceServiceRequest".into())
}

fn descend(mut message: &[u8], way: &[u64], take: &mut dyn FnMut(Span)) -> Option<()> {
    let Some((wanted, further)) = way.split_first() else { return span(message).map(take) };
    while !message.is_empty() {
        match field(&mut message)? {
            (number, Value::Bytes(inner)) if number == *wanted => descend(inner, further, take)?,
            (number, _) if number == *wanted => return None,
            _ => {}
        }
    }
    Some(())
}

fn span(mut message: &[u8]) -> Option<Span> {
    let mut span = Span::default();
    while !message.is_empty() {
        match field(&mut message)? {
            (5, Value::Bytes(name)) => span.name = String::from_utf8_lossy(name).into(),
            (7, Value::Fixed64(time)) => span.start = time,
            (8, Value::Fixed64(time)) => span.end = time,
            (11, Value::Bytes(inner)) if span.events.len() < MOST_EVENTS => {
                span.events.push(event(inner)?)
            }
            _ => {}
        }
    }
    Some(span)
}

fn event(mut message: &[u8]) -> Option<(String, u64)> {
    let mut event = (String::new(), 0);
    while !message.is_empty() {
        match field(&mut message)? {
            (1, Value::Fixed64(time)) => event.1 = time,
            (2, Value::Bytes(name)) => event.0 = String::from_utf8_lossy(name).into(),
            _ => {}
        }
    }
    Some(event)
}

fn field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = decode_varint(message).ok().filter(|key| key >> 3 > 0)?;
    let value = match key & 7 {
        0 => decode_varint(message).ok().map(|_| Value::Other)?,
        1 => Value::Fixed64(message.try_get_u64_le().ok()?),
        2 => {
            let length = usize::try_from(decode_varint(message).ok()?).ok()?;
            Value::Bytes(message.split_off(..length)?)
        }
        5 => message.try_get_u32_le().ok().map(|_| Value::Other)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_cut_short_anywhere_is_refused() {
        let span =
            b"\x2a\x01a\x30\x02\x39\x05\0\0\0\0\0\0\0\x41\x06\0\0\0\0\0\0\0\x5a\x03\x12\x01b";
        let wrap = |key: u8, inner: &[u8]| [&[key, inner.len() as u8], inner].concat();
        let (body, mut found) = (wrap(0x0a, &wrap(0x12, &wrap(0x12, span))), Vec::new());
        read(&body, &mut |span| found.push(span)).unwrap();
        let events = vec![("b".into(), 0)];
        assert_eq!(found, [Span { name: "a".into(), start: 5, end: 6, events }]);
        assert!((1..body.len()).all(|length| read(&body[..length], &mut drop).is_err()));
    }
}
