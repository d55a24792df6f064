//! Tries NVML once, for `doctor`.

use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use super::child::NvmlProcess;
use super::messages::Message;

const PATIENCE: Duration = Duration::from_secs(10);
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);

/// What NVML finds, or what is wrong and how to fix it. `command` runs [`serve_nvml`](super::serve_nvml).
pub fn check(mut command: Command) -> Result<String, String> {
    let mut process = NvmlProcess::spawn(&mut command)
        .map_err(|error| format!("cannot start the NVML reader: {error}"))?;
    let (mut library, mut gpus, mut problems) = (String::new(), Vec::new(), Vec::new());
    let (mut deadline, mut is_listed) = (Instant::now() + PATIENCE, false);
    let mut unfinished = 0;
    loop {
        match process.recv_until(deadline) {
            Ok(Message::Failed(why)) => return Err(why),
            Ok(Message::Opened(name)) => library = name,
            Ok(Message::Found(_)) => unfinished += 1,
            Ok(Message::Finished(_)) => unfinished -= 1,
            Ok(Message::Described(gpu)) if !is_listed => gpus.push(gpu),
            Ok(Message::Unreadable { index, why }) => {
                problems.push(format!("GPU {index} cannot be read ({why})"));
            }
            Ok(Message::Poll(poll)) => {
                let uuid = &poll.state.gpu_uuid;
                problems
                    .extend(poll.trouble.map(|it| format!("{uuid} cannot be read ({})", it.why)));
            }
            // Closing makes each GPU give one round of samples.
            Ok(Message::Listed) => {
                process.close();
                (deadline, is_listed) = (Instant::now() + CLOSE_PATIENCE, true);
            }
            Ok(_) => {}
            Err(_) if is_listed && unfinished == 0 => break,
            Err(RecvTimeoutError::Disconnected) if !is_listed => {
                return Err("NVML crashed as it started; check that `nvidia-smi` works".into());
            }
            Err(_) => {
                let advice = "check `nvidia-smi` and `dmesg`, then reset the GPU or reboot";
                return Err(format!("NVML does not answer; {advice}"));
            }
        }
    }
    if let Some(problem) = problems.first() {
        return Err(format!("{problem}; check that `nvidia-smi` shows it"));
    }
    let count = if gpus.len() == 1 { "1 GPU".into() } else { format!("{} GPUs", gpus.len()) };
    let version = gpus.iter().find_map(|gpu| gpu.driver_version.as_deref());
    Ok(format!("{count}, driver {}, from {library}", version.unwrap_or("of unknown version")))
}
