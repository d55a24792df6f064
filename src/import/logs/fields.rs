//! What a column holds, by its name, and what its cells say.

/// The fields before `Host` are measures, and index [`super::sorter::Reading::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Busy,
    MemoryBusy,
    MemoryUsed,
    Power,
    Temperature,
    SmClock,
    MemoryClock,
    ClockReasons,
    Host,
    Uuid,
    Index,
    Bus,
    Model,
    Driver,
    MemoryTotal,
    PowerLimit,
    /// dcgmi's `GPU`, `GPU-I` and so on.
    Entity,
    Date,
    Time,
    /// A column called just `gpu`, which only its cells explain.
    Gpu,
}

impl Field {
    pub const MEASURES: usize = Self::Host as usize;
    pub const COUNT: usize = Self::Gpu as usize + 1;

    /// What a number in `unit` is multiplied by: memory is kept in MiB, power in mW and time in µs.
    #[inline]
    pub fn scale(self, unit: &[u8]) -> Option<f64> {
        let units: &[(&str, f64)] = match self {
            Self::Busy | Self::MemoryBusy => &[("", 1.0), ("%", 1.0), ("ratio", 100.0)],
            Self::MemoryUsed | Self::MemoryTotal => &[
                ("", 1.0),
                ("mib", 1.0),
                ("mb", 1.0),
                ("gib", 1024.0),
                ("gb", 1024.0),
                ("kib", 1.0 / 1024.0),
                ("kb", 1.0 / 1024.0),
                ("b", 1.0 / 1_048_576.0),
            ],
            Self::Power | Self::PowerLimit => &[("", 1e3), ("w", 1e3), ("mw", 1.0)],
            Self::Temperature => &[("", 1.0), ("c", 1.0), ("°c", 1.0)],
            Self::SmClock | Self::MemoryClock => &[("", 1.0), ("mhz", 1.0)],
            Self::Time => &[("", 1e6), ("s", 1e6), ("ms", 1e3)],
            _ => &[("", 1.0)],
        };
        units.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name.as_bytes())).map(|unit| unit.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meaning {
    pub field: Field,
    /// For cells that have no unit of their own.
    pub scale: f64,
    /// Of two columns for one field, the lower wins.
    pub doubt: u8,
    /// The 1 of `gpu1_util`, in a log that has one row for all GPUs.
    pub gpu: Option<i32>,
}

impl Meaning {
    /// Whether the name of a utilization has other words too.
    pub fn is_loose(&self) -> bool {
        self.doubt / 2 == LOOSE
    }
}

const LOOSE: u8 = 3;

/// Scripts name their columns freely, so a name counts as a set of words.
pub fn meaning(name: &str, is_dmon: bool) -> Option<Meaning> {
    let (mut words, mut unit, mut gpu, mut says_gpu) = (Vec::new(), "", None, false);
    let all = split_words(name);
    for (at, word) in all.iter().enumerate() {
        match word.as_str() {
            "gpu" | "gpus" => says_gpu = true,
            "pct" | "percent" | "percentage" | "perc" => unit = "%",
            "bytes" => unit = "b",
            "watt" | "watts" => unit = "w",
            "celsius" => unit = "c",
            "sec" | "secs" | "seconds" => unit = "s",
            "%" | "mib" | "mb" | "gib" | "gb" | "kib" | "kb" | "b" | "w" | "mw" | "c" | "mhz"
            | "s" | "ms" | "ratio" => unit = word,
            "current" | "nvidia" | "smi" | "dcgm" | "fi" | "dev" | "in" | "deg" => {}
            "memory" | "vram" | "gmem" => words.push("mem"),
            "utilization" | "utilisation" | "utils" | "utl" => words.push("util"),
            "temperature" | "gtemp" => words.push("temp"),
            "clocks" | "clk" => words.push("clock"),
            "pwr" => words.push("power"),
            _ if at > 0 && all[at - 1] == "gpu" && word.parse::<u8>().is_ok() => {
                gpu = word.parse().ok();
            }
            _ => words.push(word),
        }
    }
    words.sort_unstable();
    let (field, doubt) = match (words.join(" ").as_str(), unit) {
        ("gract", _) => return Some(Meaning { field: Field::Busy, scale: 100.0, doubt: 4, gpu }),
        ("sm" | "clock" | "", "mhz") => (Field::SmClock, 1),
        ("mem", "mhz") => (Field::MemoryClock, 1),
        ("mem", _) if is_dmon => (Field::MemoryBusy, 0),
        ("", "%") if says_gpu => (Field::Busy, 1),
        ("", "") if says_gpu => (Field::Gpu, 0),
        ("", "s" | "ms") => (Field::Time, 1),
        (words, _) => by_words(words)?,
    };
    // Scripts log the host's memory and load too.
    let doubt = 2 * doubt + u8::from(!says_gpu);
    Some(Meaning { field, scale: field.scale(unit.as_bytes())?, doubt, gpu })
}

/// The words are in alphabetical order, and lack `gpu` and units.
fn by_words(words: &str) -> Option<(Field, u8)> {
    const OTHERS: &str = "mem ram cpu sys system disk swap net io fan power temp enc encoder dec \
                          decoder jpeg jpg ofa pcie cache tensor average m time";
    let has = |list: &str| words.split(' ').any(|word| list.split(' ').any(|other| word == other));
    Some(match words {
        "util" | "gputl" | "gpuutil" | "gpuutilization" => (Field::Busy, 0),
        "sm" | "sm util" => (Field::Busy, 1),
        "load" | "usage" | "use" | "busy" | "gpuload" | "gpuusage" => (Field::Busy, 2),
        "mem util" | "copy mem util" | "mcutl" => (Field::MemoryBusy, 0),
        "mem used" | "fb" | "fb used" | "fbusd" => (Field::MemoryUsed, 0),
        "mem" | "mem usage" => (Field::MemoryUsed, 1),
        "mem total" | "max mem" => (Field::MemoryTotal, 0),
        "power" | "draw power" | "power usage" | "power used" => (Field::Power, 0),
        "draw instant power" => (Field::Power, 1),
        "average draw power" => (Field::Power, 2),
        "enforced limit power" => (Field::PowerLimit, 0),
        "limit power" | "cap power" | "max power" => (Field::PowerLimit, 1),
        "temp" | "tmptr" => (Field::Temperature, 0),
        "clock sm" | "pclk" | "smclk" => (Field::SmClock, 0),
        "clock graphics" | "clock gr" => (Field::SmClock, 1),
        "clock mem" | "mclk" => (Field::MemoryClock, 0),
        "active clock event reasons" | "active clock reasons throttle" => (Field::ClockReasons, 0),
        "host" | "hostname" | "host name" | "node" | "nodename" | "name node" => (Field::Host, 0),
        "uuid" => (Field::Uuid, 0),
        "index" | "idx" | "device index" => (Field::Index, 0),
        "id" | "device" | "device id" | "gpuid" | "no" | "num" | "number" => (Field::Index, 1),
        "bus id" | "bus id pci" | "bus pci" => (Field::Bus, 0),
        "name" | "name product" | "device name" => (Field::Model, 0),
        "model" => (Field::Model, 1),
        "driver" | "driver version" => (Field::Driver, 0),
        "entity" => (Field::Entity, 0),
        "date" | "day" => (Field::Date, 0),
        "timestamp" => (Field::Time, 0),
        "epoch" | "t" => (Field::Time, 2),
        _ if has("util usage") && !has(OTHERS) => (Field::Busy, LOOSE),
        _ if has("timestamp time datetime ts elapsed unix unixtime utc") => (Field::Time, 1),
        _ => return None,
    })
}

/// `GPU0 memUsed [%]` gives `gpu`, `0`, `mem`, `used` and `%`.
fn split_words(name: &str) -> Vec<String> {
    let name = name.replace("iB", "IB").replace("Hz", "HZ").replace("GPUs", "GPU");
    let (mut words, mut last) = (Vec::<String>::new(), ' ');
    for letter in name.replace("GPU", " gpu ").replace("mW", "mw").chars() {
        let goes_on = last.is_ascii_digit() && letter.is_ascii_digit()
            || last.is_ascii_alphabetic() && letter.is_ascii_lowercase()
            || last.is_ascii_uppercase() && letter.is_ascii_uppercase();
        match words.last_mut() {
            Some(word) if goes_on => word.push(letter.to_ascii_lowercase()),
            _ if letter.is_ascii_alphanumeric() || letter == '%' => {
                words.push(letter.to_ascii_lowercase().into());
            }
            _ => {}
        }
        last = letter;
    }
    words
}

/// The number that a cell begins with, and its unit. The decimal mark is a point or a comma.
#[inline]
pub fn number(cell: &[u8]) -> Option<(f64, &[u8])> {
    let (whole, mut rest) = digits(0.0, cell);
    let mut number = (rest.len() < cell.len()).then_some(whole)?;
    if let [b'.' | b',', fraction @ ..] = rest {
        let all;
        (all, rest) = digits(whole, fraction);
        number = all / (rest.len()..fraction.len()).fold(1.0, |divisor, _| divisor * 10.0);
    }
    Some((number, rest.strip_prefix("\u{a0}".as_bytes()).unwrap_or(rest).trim_ascii()))
}

/// `number` with the digits that `text` begins with appended, and the rest of that.
#[inline]
fn digits(mut number: f64, mut text: &[u8]) -> (f64, &[u8]) {
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        (number, text) = (number * 10.0 + f64::from(digit - b'0'), rest);
    }
    (number, text)
}

/// A cell's number, in the unit in which `field` is kept.
#[inline]
pub fn value(cell: &[u8], field: Field, scale: f64) -> Option<f64> {
    if field == Field::ClockReasons {
        let digits = str::from_utf8(cell.strip_prefix(b"0x")?).ok()?;
        return i32::from_str_radix(digits, 16).ok().map(f64::from);
    }
    let (number, unit) = number(cell)?;
    let scale = if unit.is_empty() { scale } else { field.scale(unit)? };
    // There are no thousandths of a MiB, so the mark of 24,576 groups digits.
    let is_memory = matches!(field, Field::MemoryUsed | Field::MemoryTotal) && scale == 1.0;
    let digits = || cell[..cell.len() - unit.len()].trim_ascii();
    let is_grouped = is_memory && matches!(digits(), [_, b',', _, _, _] | [_, _, b',', _, _, _]);
    Some(number * if is_grouped { 1000.0 } else { scale })
}

/// The code for a cell that says that it has no value, as [`crate::import::series::Sample`] holds it.
pub fn absence(cell: &[u8]) -> Option<i32> {
    const UNKNOWN: [&str; 9] =
        ["", "-", "n/a", "na", "#n/a", "nan", "null", "none", "not supported"];
    const ERRORS: [&str; 6] = ["err!", "err", "error", "unknown error", "gpu is lost", "-1"];
    let cell = cell.strip_suffix(b"%").unwrap_or(cell).trim_ascii();
    let inner = cell.strip_prefix(b"[").and_then(|cell| cell.strip_suffix(b"]"));
    let is = |word: &&str| inner.unwrap_or(cell).eq_ignore_ascii_case(word.as_bytes());
    if UNKNOWN.iter().any(is) {
        return Some(-1);
    }
    (inner.is_some() || ERRORS.iter().any(is)).then_some(-2)
}

#[cfg(test)]
mod tests {
    use super::Field::*;
    use super::*;

    #[test]
    fn names_are_known_in_any_spelling() {
        for (wanted, names) in [
            (Some(Busy), "utilization.gpu [%]|GPU Utilization (%)|gpuUtil|util_pct|GPU %|sm"),
            (Some(Busy), "gpu_load|GPU-Util|avg_gpu_util|DCGM_FI_DEV_GPU_UTIL|GPUUtil"),
            (Some(MemoryUsed), "memory.used [MiB]|gpu_mem_mb|VRAM Used (GB)|fb"),
            (Some(Power), "power.draw [W]|power_w|pwr|power.draw.instant [W]"),
            (Some(SmClock), "clocks.current.sm [MHz]|sm_mhz|pclk"),
            (Some(Time), "timestamp|#Time|elapsed_s|ts_utc"),
            (None, "utilization.encoder [%]|cpu_util|fan.speed [%]|temperature.memory"),
            (None, "mem_used_pct|clocks.max.sm [MHz]|power.max_limit [W]|pci.device_id|"),
        ] {
            for name in names.split('|') {
                assert_eq!(meaning(name, false).map(|meaning| meaning.field), wanted, "{name}");
            }
        }
        assert_eq!(meaning("gpu3_util", false).unwrap().gpu, Some(3));
        assert_eq!(meaning("vram_used_gb", false).unwrap().scale, 1024.0);
    }

    #[test]
    fn a_cell_is_a_value_only_in_a_unit_that_fits() {
        assert_eq!(value(b"22,5 W", Power, 1e3), Some(22_500.0));
        assert_eq!(value(b"24,576 MiB", MemoryUsed, 1.0), Some(24_576.0));
        assert_eq!(value(b"0x0000000000000004", ClockReasons, 1.0), Some(4.0));
        assert_eq!([&b"9 MiB"[..], b"[N/A]"].map(|cell| value(cell, Busy, 1.0)), [None, None]);
        let cells = [&b"[Not Supported]"[..], b"[GPU is lost]", b"ERR!", b"P0"];
        assert_eq!(cells.map(absence), [Some(-1), Some(-2), Some(-2), None]);
    }
}
