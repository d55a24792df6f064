//! Answers as OTLP wants them: in the encoding of the request.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::json;

use super::spans::Batch;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub enum Encoding {
    Protobuf,
    Json,
}

pub type Failure = (StatusCode, String);

/// `ExportTracePartialSuccess`.
#[derive(Message)]
pub struct Rejected {
    #[prost(uint64, tag = "1")]
    spans: u64,
    #[prost(string, tag = "2")]
    message: String,
}

/// `ExportTraceServiceResponse`.
#[derive(Message)]
struct Success {
    #[prost(message, optional, tag = "1")]
    rejected: Option<Rejected>,
}

/// `google.rpc.Status`. OTLP does not use its code.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Rejected {
    pub fn of(batch: &Batch) -> Option<Self> {
        let reasons: Vec<_> = batch.dropped.keys().map(|why| why.reason()).collect();
        let message = format!("spans or events were dropped: {}", reasons.join("; "));
        (!reasons.is_empty()).then_some(Self { spans: batch.rejected_spans, message })
    }
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let kind = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
        match kind.to_ascii_lowercase().as_str() {
            PROTOBUF => Some(Self::Protobuf),
            JSON => Some(Self::Json),
            _ => None,
        }
    }

    pub fn answer(self, outcome: Result<Option<Rejected>, Failure>) -> Response {
        let code = outcome.as_ref().map_or_else(|(code, _)| *code, |_| StatusCode::OK);
        let (kind, body) = match (self, outcome) {
            (Self::Protobuf, Ok(rejected)) => (PROTOBUF, Success { rejected }.encode_to_vec()),
            (Self::Protobuf, Err((_, message))) => (PROTOBUF, Status { message }.encode_to_vec()),
            (Self::Json, Ok(None)) => (JSON, b"{}".into()),
            (Self::Json, Ok(Some(Rejected { spans, message }))) => {
                let rejected = json!({"rejectedSpans": spans.to_string(), "errorMessage": message});
                (JSON, json!({"partialSuccess": rejected}).to_string().into())
            }
            (Self::Json, Err((_, message))) => {
                (JSON, json!({"message": message}).to_string().into())
            }
        };
        let mut response = (code, [(CONTENT_TYPE, kind)], body).into_response();
        if code == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
