//! One day's rows of `thread_sums`, written straight into columns. They are most of all evidence, and as rows each
//! would allocate its texts.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Int32Builder, Int64Builder, StringBuilder,
    TimestampMicrosecondBuilder,
};
use whyidle_pipeline::tables::ThreadSum;
use whyidle_pipeline::{Evidence, Timestamp};

use super::rows::Described;

#[derive(Default)]
pub struct SumColumns {
    ts: TimestampMicrosecondBuilder,
    thread: Int64Builder,
    state: StringBuilder,
    resource: StringBuilder,
    token: Int32Builder,
    in_cuda: BooleanBuilder,
    ended_by: StringBuilder,
    waker: Int64Builder,
    duration_us: Int32Builder,
    waits: Int32Builder,
    detail: StringBuilder,
    cuda_call: StringBuilder,
    sync_step: Int32Builder,
}

impl SumColumns {
    pub fn push(&mut self, ts: Timestamp, row: &Described, duration_us: i32, waits: Option<i32>) {
        self.ts.append_value(ts.0);
        self.thread.append_value(row.thread);
        self.state.append_value(row.state);
        self.resource.append_option(row.resource.as_ref());
        self.token.append_option(row.token);
        self.in_cuda.append_value(row.in_cuda);
        self.ended_by.append_option(row.ended_by);
        self.waker.append_option(row.waker);
        self.duration_us.append_value(duration_us);
        self.waits.append_option(waits);
        self.detail.append_option(row.detail);
        self.cuda_call.append_option(row.cuda_call);
        self.sync_step.append_option(row.sync_step);
    }

    pub fn write(mut self, day: Timestamp, evidence: &mut Evidence) {
        let finish = |column: &mut dyn ArrayBuilder| column.finish();
        let columns = [
            ("ts", Arc::new(self.ts.finish().with_timezone("UTC")) as ArrayRef),
            ("thread", finish(&mut self.thread)),
            ("state", finish(&mut self.state)),
            ("resource", finish(&mut self.resource)),
            ("token", finish(&mut self.token)),
            ("in_cuda", finish(&mut self.in_cuda)),
            ("ended_by", finish(&mut self.ended_by)),
            ("waker", finish(&mut self.waker)),
            ("duration_us", finish(&mut self.duration_us)),
            ("waits", finish(&mut self.waits)),
            ("detail", finish(&mut self.detail)),
            ("cuda_call", finish(&mut self.cuda_call)),
            ("sync_step", finish(&mut self.sync_step)),
        ];
        evidence.add_columns::<ThreadSum>(day, &columns).expect("these are the table's columns");
    }
}

#[cfg(test)]
mod tests {
    use whyidle_pipeline::Origin;

    use super::*;

    #[test]
    fn the_columns_are_those_of_the_same_rows() {
        let row = Described {
            thread: 1,
            state: "file",
            resource: Some("/data".into()),
            token: Some(2),
            in_cuda: true,
            ended_by: Some("thread"),
            waker: Some(3),
            detail: Some("read"),
            cuda_call: Some("sync"),
            sync_step: Some(4),
        };
        let (ts, origin) = (Timestamp(7_000_000), Origin { cluster: "c".into(), host: "h".into() });
        let [mut by_columns, mut by_rows] = [(); 2].map(|()| Evidence::new("id", &origin));
        let mut columns = SumColumns::default();
        columns.push(ts, &row, 5, Some(6));
        columns.write(ts.day_start(), &mut by_columns);
        by_rows.add([ThreadSum {
            ts,
            thread: 1,
            state: "file".into(),
            resource: Some("/data".into()),
            token: Some(2),
            in_cuda: true,
            ended_by: Some("thread".into()),
            waker: Some(3),
            duration_us: 5,
            waits: Some(6),
            detail: Some("read".into()),
            cuda_call: Some("sync".into()),
            sync_step: Some(4),
        }]);
        assert_eq!(format!("{by_columns:?}"), format!("{by_rows:?}"));
    }
}
