//! A host with model servers. Times are seconds, and a process's pid is its number.

use std::ops::Range;

use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::*;

use crate::scene::{MIDNIGHT_US, Scene};

pub struct Yard {
    pub scene: Scene,
    /// The power and the energy counter of the next cards at each second.
    pub meter: fn(i64) -> (Option<i32>, Option<i64>),
    time: Range<i64>,
}

/// The counts of a scrape, with two input tokens to each output token.
pub fn made(model: &str, output_tokens: i64) -> ServerSample {
    ServerSample {
        model: Some(model.into()),
        prompt_tokens: Some(2 * output_tokens),
        output_tokens: Some(output_tokens),
        requests: Some(output_tokens / 50),
        ..ServerSample::default()
    }
}

fn ms(time: &Range<i64>) -> Range<i64> {
    time.start * 1000..time.end * 1000
}

impl Yard {
    pub fn new(id: &str, time: Range<i64>, price: Option<f64>) -> Self {
        Self { scene: Scene::new(id, MIDNIGHT_US, ms(&time), price), meter: |_| (None, None), time }
    }

    pub fn at(&self, second: i64) -> Timestamp {
        self.scene.at(second * 1000)
    }

    /// A card that is evenly busy, with its holders and when they hold it.
    pub fn card(
        &mut self,
        name: &str,
        busy_percent: i32,
        holders: &[(i64, Range<i64>)],
    ) -> &mut Self {
        let (ts, gpu_model) = (self.at(self.time.start), Some("card".into()));
        self.scene.add(Gpu { ts, gpu_uuid: name.into(), gpu_model, ..Gpu::default() });
        self.scene.sample(name, ms(&self.time), Some(busy_percent));
        for second in self.time.clone() {
            let (ts, (power_mw, energy_mj)) = (self.at(second), (self.meter)(second));
            // A hold reaches back to the poll before the first that lists it.
            let holds = |time: &Range<i64>| time.start < second && second < time.end;
            let present = holders.iter().filter(|(_, time)| holds(time));
            for &(process, _) in present.clone() {
                self.scene.add(GpuHolder {
                    ts,
                    gpu_uuid: name.into(),
                    process,
                    ..GpuHolder::default()
                });
            }
            let (gpu_uuid, holder_count) = (name.into(), Some(present.count() as i32));
            self.scene.add(GpuState {
                ts,
                gpu_uuid,
                holder_count,
                power_mw,
                energy_mj,
                ..GpuState::default()
            });
        }
        self
    }

    /// A run that is given some cards throughout, and the lives of its processes.
    pub fn pod(&mut self, run: &str, cards: &[&str], processes: &[(i64, Range<i64>)]) -> &mut Self {
        self.scene.run(run, run, &[]);
        cards.iter().for_each(|card| _ = self.scene.give(card, run, 1, ms(&self.time)));
        processes.iter().fold(self, |yard, (process, life)| yard.process(run, *process, life))
    }

    /// The run of `whyidle record`.
    pub fn command(&mut self, run: &str, process: i64, life: Range<i64>) -> &mut Self {
        let (ts, kind) = (self.at(self.time.start), "command".into());
        self.scene.add(Run {
            ts,
            run: run.into(),
            kind,
            workload: run.into(),
            started_at: ts,
            ..Run::default()
        });
        self.process(run, process, &life)
    }

    fn process(&mut self, run: &str, process: i64, life: &Range<i64>) -> &mut Self {
        self.scene.add(Process {
            ts: self.at(self.time.start),
            process,
            pid: process as i32,
            name: Some("python".into()),
            run: Some(run.into()),
            started_at: Some(self.at(life.start)),
            ended_at: (life.end < self.time.end).then(|| self.at(life.end)),
            ..Process::default()
        });
        self
    }

    /// Its port is 8000 plus its number.
    pub fn server(
        &mut self,
        server: i64,
        kind: &str,
        run: &str,
        listener: i64,
        holders: &[i64],
    ) -> &mut Self {
        let (ts, port) = (self.at(self.time.start), 8000 + server as i32);
        let (kind, run, process) = (Some(kind.into()), Some(run.into()), Some(listener));
        self.scene.add(Server { ts, server, kind, port, process, run, ..Server::default() });
        holders
            .iter()
            .for_each(|&process| _ = self.scene.add(ServerHolder { ts, server, process }));
        self
    }

    pub fn scrape(&mut self, server: i64, time: Range<i64>, sample: ServerSample) -> &mut Self {
        let (since_ts, ts) = (Some(self.at(time.start)), self.at(time.end));
        self.scene.add(ServerSample { ts, since_ts, server, ..sample });
        self
    }

    /// The same counts again and again.
    pub fn scrapes(
        &mut self,
        server: i64,
        time: Range<i64>,
        every: i64,
        sample: ServerSample,
    ) -> &mut Self {
        let starts = time.step_by(every as usize);
        starts.fold(self, |yard, start| yard.scrape(server, start..start + every, sample.clone()))
    }

    /// A scrape each second that gives nothing.
    pub fn silent(&mut self, server: i64, time: Range<i64>, why: &str) -> &mut Self {
        for second in time {
            let (ts, missing) = (self.at(second), Some(why.into()));
            self.scene.add(ServerSample { ts, server, missing, ..ServerSample::default() });
        }
        self
    }
}
