//! The targets that a pod's annotations name. They choose a port and a path, and never a host.

use std::net::{IpAddr, SocketAddr};

use reqwest::Url;
use whyidle_metrics::model;

use super::settings::{Annotations, OfPod, Target};
use crate::owners::kubernetes::Pod;

const OWN: &str = "whyidle.io/";
const KSERVE: &str = "prometheus.kserve.io/";
const PROMETHEUS: &str = "prometheus.io/";
const MAX_PORTS: usize = 8;
const MAX_PATH_BYTES: usize = 200;

/// Whether an annotation is worth keeping.
pub fn concerns_scraping(key: &str) -> bool {
    let name = [OWN, KSERVE, PROMETHEUS].iter().find_map(|prefix| key.strip_prefix(prefix));
    name.is_some_and(|name| ["scrape", "port", "path", "scheme", "model"].contains(&name))
}

/// The error is for a pod that asks this agent for something that cannot be done.
pub fn targets_of(pod: &Pod, which: Annotations) -> Result<Vec<Target>, String> {
    let note = |prefix: &str, name: &str| {
        let found = pod.annotations.iter().find(|(key, _)| key.strip_prefix(prefix) == Some(name));
        found.map(|(_, value)| value.trim())
    };
    let says =
        |prefix, word| note(prefix, "scrape").is_some_and(|is| is.eq_ignore_ascii_case(word));
    let is_own = says(OWN, "true") || note(OWN, "port").is_some();
    let is_common = which == Annotations::All
        && !says(PROMETHEUS, "false")
        && (says(PROMETHEUS, "true") || note(KSERVE, "port").is_some());
    let is_wanted = which != Annotations::Off && !says(OWN, "false") && (is_own || is_common);
    let (Some(ip), Some(uid)) = (pod.ip, &pod.uid) else { return Ok(Vec::new()) };
    // An ended pod's address goes to another.
    if !is_wanted || pod.finished_at.is_some() {
        return Ok(Vec::new());
    }
    let of_pod = OfPod {
        uid: uid.clone(),
        name: format!("{}/{}", pod.namespace, pod.name),
        is_tentative: !is_own,
        shares_address: pod.has_host_network || is_special(ip),
    };
    let read = || {
        // KServe's is the model server's own port, where Prometheus's may be a sidecar's.
        let (prefix, ports) = [OWN, KSERVE, PROMETHEUS]
            .into_iter()
            .find_map(|prefix| Some((prefix, note(prefix, "port")?)))
            .ok_or("add whyidle.io/port")?;
        if note(prefix, "scheme").is_some_and(|scheme| scheme != "http") {
            return Err(format!("{prefix}scheme must be http"));
        }
        let path = note(OWN, "path").or(note(prefix, "path")).unwrap_or("/metrics");
        let model = note(OWN, "model").map(model::parse).transpose()?;
        let ports = ports.split(',').map(|port| port.trim().parse().ok().filter(|port| *port > 0));
        let ports = ports.collect::<Option<Vec<u16>>>().filter(|all| all.len() <= MAX_PORTS);
        let advice = format!("{prefix}port must be up to {MAX_PORTS} numbers from 1 to 65535");
        let target = |port| {
            let url = url_of(SocketAddr::new(ip, port), path)?;
            Ok(Target { url, model: model.clone(), pod: Some(of_pod.clone()) })
        };
        ports.ok_or(advice)?.into_iter().map(target).collect()
    };
    match read() {
        Err(why) if is_own => Err(format!("pod {} is not scraped: {why}", of_pod.name)),
        found => Ok(found.unwrap_or_default()),
    }
}

/// No network gives a pod one of these for itself.
fn is_special(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
    }
}

fn url_of(address: SocketAddr, path: &str) -> Result<Url, String> {
    let is_plain = path.len() <= MAX_PATH_BYTES && path.bytes().all(|c| c.is_ascii_graphic());
    if !is_plain || !path.starts_with('/') {
        return Err(format!("the path must be / and up to {MAX_PATH_BYTES} plain characters"));
    }
    let mut url = Url::parse(&format!("http://{address}")).map_err(|error| error.to_string())?;
    let (path, query) =
        path.split_once('?').map_or((path, None), |(path, rest)| (path, Some(rest)));
    url.set_path(path);
    url.set_query(query);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `notes` is `KEY=VALUE` with `;` between.
    fn pod(notes: &str) -> Pod {
        let notes = notes.split(';').filter_map(|note| note.split_once('='));
        let kept = notes.filter(|(key, _)| concerns_scraping(key));
        let annotations = kept.map(|(key, value)| (key.into(), value.into())).collect();
        Pod { uid: Some("u".into()), ip: "10.1.2.3".parse().ok(), annotations, ..Pod::default() }
    }

    fn found(pod: &Pod, which: Annotations) -> String {
        let Ok(targets) = targets_of(pod, which) else { return "refused".into() };
        let text = |one: &Target| one.to_text() + if one.is_tentative() { " maybe" } else { "" };
        Vec::from_iter(targets.iter().map(text)).join(" ").replace("http://10.1.2.3", "POD")
    }

    #[test]
    fn annotations_choose_a_port_and_a_path_of_their_own_pod() {
        let common = "prometheus.io/scrape=true;prometheus.io/port=9;prometheus.io/path=/p";
        for (notes, expected) in [
            ("whyidle.io/port=1, 2;whyidle.io/model=m", "m=POD:1/metrics m=POD:2/metrics"),
            (common, "POD:9/p maybe"),
            (&format!("{common};whyidle.io/port=1"), "POD:1/metrics"),
            (&format!("{common};whyidle.io/scrape=true"), "POD:9/p"),
            (&format!("{common};whyidle.io/scrape=false"), ""),
            (&format!("{common};prometheus.io/scheme=https"), ""),
            (&format!("{common};prometheus.kserve.io/port=8"), "POD:8/metrics maybe"),
            ("prometheus.io/port=9", ""),
            ("prometheus.io/scrape=true;prometheus.io/port=x", ""),
            ("whyidle.io/scrape=true", "refused"),
            ("whyidle.io/port=0", "refused"),
            ("whyidle.io/port=1,2,3,4,5,6,7,8,9", "refused"),
            ("whyidle.io/port=1@other.test", "refused"),
            ("whyidle.io/port=1;whyidle.io/path=@other.test/", "refused"),
            ("whyidle.io/port=1;whyidle.io/path=/ HTTP/1.1\r\nA: b", "refused"),
            ("whyidle.io/port=1;whyidle.io/path=//other.test/a?b=c", "POD:1//other.test/a?b=c"),
        ] {
            assert_eq!(found(&pod(notes), Annotations::All), expected, "{notes}");
        }
        let own = pod("whyidle.io/port=1");
        assert_eq!(found(&pod(common), Annotations::Own), "");
        assert_eq!(found(&own, Annotations::Own), "POD:1/metrics");
        assert_eq!(found(&own, Annotations::Off), "");
        let ended = Pod { finished_at: Some(Default::default()), ..own.clone() };
        assert_eq!(found(&ended, Annotations::All), "");
        let shares = |pod: Pod| {
            targets_of(&pod, Annotations::All).unwrap().remove(0).pod.unwrap().shares_address
        };
        assert!(!shares(own.clone()));
        assert!(shares(Pod { has_host_network: true, ..own.clone() }));
        assert!(shares(Pod { ip: "127.0.0.1".parse().ok(), ..own }));
    }
}
