//! The tiers that need something from outside the repository, which environment variables name.
//! A tier whose variables are unset is reported as ignored, and says what to set.

mod artifacts;
mod browser;
mod corpus;
mod fleet;
mod load;
mod pods;
mod public;
mod services;
mod signatures;
mod traffic;
mod trial;

use std::{env, process::ExitCode};

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let mut trials = vec![
        trial("browser::every_screen_and_action_works_on_one_cluster", browser::VARIABLES, browser::one_cluster),
        trial("browser::a_release_is_followed_and_approved_across_a_fleet", browser::VARIABLES, browser::fleet),
        trial("browser::a_team_signs_in_and_sees_only_its_own", browser::VARIABLES, browser::team),
        trial("corpus::fleet_examples_deploy_with_no_false_modified", corpus::VARIABLES, corpus::fleet_examples),
        trial("pods::the_agent_runs_as_a_pod_and_takes_a_push_to_running_pods", pods::VARIABLES, pods::push_to_pods),
        trial("pods::no_request_fails_through_any_turn_of_an_update", traffic::VARIABLES, traffic::no_request_fails),
        trial("corpus::argo_examples_roll_out_or_name_what_is_unsupported", corpus::VARIABLES, corpus::argo_examples),
        trial("corpus::argos_rollouts_are_simulated_to_their_end", corpus::VARIABLES, corpus::argo_simulations),
        trial("corpus::render_gives_fleets_expected_output", corpus::VARIABLES, fleet::expected_output),
        trial("corpus::fleets_test_data_deploys_as_intended", corpus::VARIABLES, fleet::test_data),
        trial("services::ssh_needs_a_known_host_and_an_authorized_key", services::VARIABLES, services::ssh),
        trial("services::charts_come_from_a_private_registry", services::VARIABLES, services::registry),
        trial("services::a_full_disk_is_named_and_loses_nothing", services::VARIABLES, services::full_disk),
        trial("services::git_goes_through_the_proxy_unless_it_is_exempt", services::VARIABLES, services::proxy),
        trial("signatures::only_a_commit_with_a_trusted_ssh_signature_deploys", services::VARIABLES, signatures::ssh),
        trial(
            "signatures::an_openpgp_key_counts_until_it_expires_or_is_revoked",
            services::VARIABLES,
            signatures::openpgp,
        ),
        trial(
            "signatures::a_tag_is_trusted_only_under_the_name_that_was_signed",
            services::VARIABLES,
            signatures::tags,
        ),
        trial(
            "signatures::what_was_staged_unsigned_does_not_deploy_on_resume",
            services::VARIABLES,
            signatures::staged,
        ),
        trial("artifacts::one_is_followed_by_range_digest_or_tag", services::VARIABLES, artifacts::references),
        trial(
            "artifacts::a_hosted_registry_has_tokens_pages_redirects_and_referrers",
            services::VARIABLES,
            artifacts::hosted,
        ),
        trial(
            "artifacts::only_one_with_a_trusted_cosign_signature_deploys",
            services::VARIABLES,
            artifacts::signatures,
        ),
        trial(
            "artifacts::a_helm_op_takes_only_a_signed_chart_under_its_own_version",
            services::VARIABLES,
            artifacts::signed_helm_op,
        ),
        trial(
            "artifacts::cosign_keys_cover_the_charts_that_bundles_name",
            services::VARIABLES,
            artifacts::signed_charts_of_bundles,
        ),
    ];
    // Without a folder there are no cases, and one trial stands for the tier.
    let cases = public::cases();
    if cases.is_empty() {
        trials.push(trial("public::charts_and_kustomizations", public::VARIABLES, public::no_case));
    }
    for case in cases {
        let name = format!("public::{}", case.name);
        trials.push(Trial::test(name, move || public::run(&case).map_err(|error| format!("{error:?}").into())));
    }
    // The tests of real pods share one cluster.
    let mut arguments = Arguments::from_args();
    if env::var_os(pods::VARIABLES[0]).is_some() {
        arguments.test_threads = Some(1);
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial<const N: usize>(name: &str, variables: [&str; N], test: fn([String; N]) -> anyhow::Result<()>) -> Trial {
    let values = variables.map(|variable| env::var(variable).unwrap_or_default());
    let is_unset = values.iter().any(String::is_empty);
    let hint = format!("set {}", variables.join(", "));
    if is_unset {
        eprintln!("skipping {name}: {hint} (see docs/testing.md)");
    }
    let run =
        move || if is_unset { Err(hint.into()) } else { test(values).map_err(|error| format!("{error:?}").into()) };
    Trial::test(name, run).with_ignored_flag(is_unset)
}
