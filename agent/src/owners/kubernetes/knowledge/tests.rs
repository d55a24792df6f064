use super::*;

const DOWN: &str = "down";

fn uid(number: u8) -> String {
    format!("{number:032x}")
}

fn pod(name: &str, number: u8, has_ended: bool) -> Watched {
    let pod = undescribed("ns", name, Some(&uid(number)));
    Watched { pod, created_at: Some(Timestamp(number.into())), has_ended }
}

fn folder(name: &str, number: u8) -> LogFolder {
    let (namespace, name, made_at) = ("ns".into(), name.into(), Timestamp(number.into()));
    LogFolder { namespace, name, uid: uid(number), written_uid: uid(number), made_at }
}

fn watch(knowledge: &mut Knowledge, pods: &[Watched]) {
    knowledge.problems.report(Topic::Pods, None);
    knowledge.set_pods(pods.iter(), Timestamp::now());
    knowledge.snapshot();
}

/// Each is a pod's name and then its device ids.
fn list(knowledge: &mut Knowledge, pods: &[&str]) {
    let holdings = pods.iter().map(|line| {
        let mut words = line.split(' ');
        let offer = |id: &str| {
            let (device, is_shared) = DeviceId::parse_offer(id).unwrap();
            Offer::Plugin { id: id.into(), device, is_shared }
        };
        let name = words.next().unwrap().into();
        Holding { namespace: "ns".into(), name, offers: words.map(offer).collect() }
    });
    knowledge.set_holdings(holdings.collect());
    knowledge.snapshot();
}

/// As `NAME#NUMBER`, with `?` for an unknown UID.
fn holders(knowledge: &mut Knowledge) -> Vec<String> {
    let Snapshot { pods, grants, .. } = knowledge.snapshot();
    let name = |Pod { name, uid, .. }: &Pod| {
        format!("{name}#{}", uid.as_ref().map_or("?", |uid| uid.trim_start_matches('0')))
    };
    grants.iter().map(|grant| name(&pods[grant.pod])).collect()
}

fn fresh() -> Knowledge {
    Knowledge { has_waited: true, ..Knowledge::new(|_| ()) }
}

#[test]
fn a_finished_pod_loses_its_device_whichever_source_shows_it() {
    let mut watched = fresh();
    watch(&mut watched, &[pod("old", 2, true), pod("new", 1, false)]);
    list(&mut watched, &["old GPU-a", "new GPU-a"]);
    assert_eq!(holders(&mut watched), ["new#1"]);

    let mut by_folders = Knowledge { folders: vec![folder("old", 1), folder("new", 2)], ..fresh() };
    list(&mut by_folders, &["new GPU-a::0", "old GPU-a::0 GPU-a::1", "other GPU-a::2"]);
    assert_eq!(holders(&mut by_folders), ["new#2", "other#?"]);

    let mut by_order = fresh();
    list(&mut by_order, &["old GPU-a"]);
    list(&mut by_order, &["old GPU-a", "new GPU-a"]);
    assert_eq!(holders(&mut by_order), ["new#?"]);
    list(&mut by_order, &["old GPU-a"]);
    assert_eq!(holders(&mut by_order), [""; 0], "it does not come back to life");
}

#[test]
fn a_watch_that_hangs_does_not_keep_a_device_from_a_newer_pod() {
    let mut knowledge = fresh();
    watch(&mut knowledge, &[pod("old", 1, false)]);
    list(&mut knowledge, &["old GPU-a"]);
    list(&mut knowledge, &["old GPU-a", "new GPU-a"]);
    assert_eq!(holders(&mut knowledge), [""; 0], "the watch has one listing's time");
    list(&mut knowledge, &["old GPU-a", "new GPU-a"]);
    assert_eq!(holders(&mut knowledge), ["new#?"]);
}

#[test]
fn a_device_that_nothing_decides_goes_to_nobody_until_something_does() {
    let mut knowledge = fresh();
    list(&mut knowledge, &["a GPU-a", "b GPU-a"]);
    assert_eq!(holders(&mut knowledge), [""; 0]);
    assert!(knowledge.snapshot().problems[0].contains("GPU-a for several pods"));
    watch(&mut knowledge, &[pod("a", 1, false), pod("b", 2, true)]);
    assert_eq!(holders(&mut knowledge), ["a#1"]);
    assert_eq!(knowledge.snapshot().problems, [""; 0]);
}

#[test]
fn with_the_kubelet_down_grants_last_as_long_as_their_pods() {
    let mut knowledge = fresh();
    watch(&mut knowledge, &[pod("db-0", 1, false), pod("job", 2, false), pod("web", 3, false)]);
    list(&mut knowledge, &["db-0 GPU-a", "job GPU-b", "web GPU-c"]);
    knowledge.problems.report(Topic::Kubelet, Some(DOWN.into()));
    watch(&mut knowledge, &[pod("db-0", 4, false), pod("job", 2, true), pod("web", 3, false)]);
    assert_eq!(holders(&mut knowledge), ["web#3"]);
    list(&mut knowledge, &["db-0 GPU-a", "job GPU-b", "web GPU-c"]);
    assert_eq!(holders(&mut knowledge), ["web#3", "db-0#4"]);
}

#[test]
fn a_name_that_is_used_again_during_an_outage_is_a_new_pod() {
    let mut knowledge =
        Knowledge { folders: vec![folder("db-0", 1), folder("db-0", 2)], ..fresh() };
    watch(&mut knowledge, &[pod("db-0", 2, false), pod("job", 3, true)]);
    list(&mut knowledge, &["db-0 GPU-a"]);
    assert_eq!(holders(&mut knowledge), ["db-0#2"]);
    knowledge.problems.report(Topic::Pods, Some(DOWN.into()));
    knowledge.folders.push(folder("db-0", 5));
    list(&mut knowledge, &["db-0 GPU-a", "job GPU-b"]);
    assert_eq!(holders(&mut knowledge), ["db-0#5", "job#?"]);
}

#[test]
fn a_pod_that_is_listed_beside_its_namesake_does_not_hand_on_its_devices() {
    let mut knowledge = fresh();
    watch(&mut knowledge, &[pod("db-0", 1, false)]);
    list(&mut knowledge, &["db-0 GPU-a"]);
    watch(&mut knowledge, &[pod("db-0", 2, false)]);
    list(&mut knowledge, &["db-0 GPU-a"]);
    list(&mut knowledge, &["db-0 GPU-b", "db-0 GPU-a"]);
    assert_eq!(holders(&mut knowledge), ["db-0#2"]);
    assert_eq!(knowledge.snapshot().grants[0].device, DeviceId::Gpu("GPU-b".into()));
}

#[test]
fn a_grant_is_no_older_than_the_last_listing_without_it() {
    let mut knowledge = fresh();
    watch(&mut knowledge, &[pod("found", 1, false), pod("given", 2, false)]);
    let before_ns = clock::now_ns();
    list(&mut knowledge, &["found GPU-a"]);
    list(&mut knowledge, &["found GPU-a", "given GPU-b"]);
    let Snapshot { pods, grants, .. } = knowledge.snapshot();
    let dates = |grant: &Grant| (pods[grant.pod].started_at, grant.unlisted_ns >= before_ns);
    assert_eq!(
        Vec::from_iter(grants.iter().map(dates)),
        [(Some(Timestamp(1)), false), (None, true)]
    );
}

#[test]
fn replicas_are_counted_and_the_node_says_how_they_share() {
    let mut knowledge = fresh();
    list(&mut knowledge, &["a GPU-a::0 GPU-a::3 GPU-b"]);
    let shares = |knowledge: &mut Knowledge| -> Vec<_> {
        knowledge.snapshot().grants.iter().map(|grant| (grant.units, grant.sharing)).collect()
    };
    assert_eq!(shares(&mut knowledge), [(2, Some("time-slicing")), (1, None)]);
    knowledge.is_mps = true;
    assert_eq!(shares(&mut knowledge), [(2, Some("mps")), (1, None)]);
}

#[test]
fn a_deleted_pod_is_forgotten_once_it_is_old_and_unlisted() {
    let mut knowledge = Knowledge { folders: vec![folder("logged", 3)], ..fresh() };
    watch(
        &mut knowledge,
        &[pod("listed", 1, false), pod("plain", 2, false), pod("logged", 3, false)],
    );
    list(&mut knowledge, &["listed GPU-a"]);
    watch(&mut knowledge, &[]);
    assert_eq!(knowledge.snapshot().pods.iter().filter(|pod| pod.finished_at.is_some()).count(), 3);
    knowledge.forget_deleted(Timestamp(Timestamp::now().0 + KEEP_DELETED_US));
    assert_eq!(knowledge.pods.keys().collect::<Vec<_>>(), [&uid(1), &uid(3)]);
    assert_eq!(holders(&mut knowledge), [""; 0]);
}
