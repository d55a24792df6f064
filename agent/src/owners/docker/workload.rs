//! A name for a container's work that its successors have too.

use std::collections::BTreeMap;

/// Of Compose, Swarm and ECS.
const SERVICE_LABELS: [&str; 3] = [
    "com.docker.compose.service",
    "com.docker.swarm.service.name",
    "com.amazonaws.ecs.task-definition-family",
];
/// Without `--name`, Docker and Podman join one of these to a scientist's surname.
const ADJECTIVES: &str = "admiring adoring affectionate agitated amazing angry awesome beautiful \
    blissful bold boring brave busy charming clever compassionate competent condescending confident \
    cool cranky crazy dazzling determined distracted dreamy eager ecstatic elastic elated elegant \
    eloquent epic exciting fervent festive flamboyant focused friendly frosty funny gallant gifted \
    goofy gracious great happy hardcore heuristic hopeful hungry infallible inspiring intelligent \
    interesting jolly jovial keen kind laughing loving lucid magical modest musing mystifying naughty \
    nervous nice nifty nostalgic objective optimistic peaceful pedantic pensive practical priceless \
    quirky quizzical recursing relaxed reverent romantic sad serene sharp silly sleepy stoic strange \
    stupefied suspicious sweet tender thirsty trusting unruffled upbeat vibrant vigilant vigorous \
    wizardly wonderful xenodochial youthful zealous zen";

/// `None` if the engine made the name up.
pub fn name<'a>(container: &'a str, labels: &'a BTreeMap<String, String>) -> Option<&'a str> {
    let service = SERVICE_LABELS.iter().find_map(|key| labels.get(*key));
    service.map(String::as_str).or(Some(container).filter(|name| !is_random(name)))
}

fn is_random(name: &str) -> bool {
    // A name that is taken gets a digit.
    let name = name.strip_suffix(|last: char| last.is_ascii_digit()).unwrap_or(name);
    name.split_once('_').is_some_and(|(adjective, surname)| {
        ADJECTIVES.split(' ').any(|known| known == adjective)
            && surname.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_next_container_will_not_have_is_no_workload() {
        let none = BTreeMap::new();
        let names = ["zen_turing", "brave_curie3", "my_trainer", "eager_llama_70b"];
        let expected = [None, None, Some("my_trainer"), Some("eager_llama_70b")];
        assert_eq!(names.map(|container| name(container, &none)), expected);
        let swarm = [("com.docker.swarm.service.name".into(), "llm".into())].into();
        assert_eq!(name("llm.1.q0x7kfj3", &swarm), Some("llm"));
    }
}
