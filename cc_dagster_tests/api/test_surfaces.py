"""The command, the function, the resource, the launchpad, the factory and the component agree."""

import inspect
import json
import pickle
from dataclasses import replace

import dagster as dg
import pytest
from click.testing import CliRunner

import cc_dagster as cc
from cc_dagster.cli import main
from cc_dagster.core.settings import SPECS
from cc_dagster.orchestration.partitions import add_crawls
from cc_dagster_tests.corpora.helpers import NEW, NEWER, OLD
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import (  # noqa: F401
    Project,
    failure,
    instance,
    launchpad,
    project,
)

SELECTION = set(inspect.signature(cc.Selection).parameters)
QUERY = set(inspect.signature(cc.Query).parameters)
# What only says how a surface is called, or how it reports.
PRESENTATION = {"as_json", "progress", "yes", "settings", "on_event", "dry_run", "asset_key", *SPECS}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {one.name for one in parameters if one.kind is one.KEYWORD_ONLY} - PRESENTATION


def flags(command):
    names = {one.name for one in main.commands[command].params if one.param_type_name == "option"}
    names -= PRESENTATION
    return names - SELECTION | {"selection"} if "sample" in names else names


def launchpad_keys(defs, name):
    asset = defs.resolve_assets_def(["common_crawl", name])
    return set(asset.op.config_schema.config_type.fields)


def keys_of(**definition):
    """Those that a query or a corpus has, as it lists them when it is given another."""
    with pytest.raises(cc.InputError, match="It has ") as raised:
        cc.build_definitions(resource=cc.CommonCrawlResource(destination="x"), selection="all", **definition)
    return set(str(raised.value).partition("It has ")[2].rstrip(".").split(", "))


def test_every_surface_has_the_same_options():
    resource = cc.CommonCrawlResource(destination="x")
    for job in ("fetch", "download", "extract", "scan", "remove", "get", "takedown"):
        assert flags(job) == keywords(getattr(cc, job)), job
    for job in ("pages", "search"):
        assert flags(job) == keywords(getattr(cc, job)) | QUERY, job
    assert flags("corpus") | {"filters"} == keywords(cc.corpus)

    own = {"crawl", "sources", "documents"}
    for job in ("fetch", "download", "extract", "scan", "pages", "corpus"):
        assert keywords(getattr(resource, job)) - own == keywords(getattr(cc, job)) - {"shard"}, job

    assert keywords(cc.extract) <= keywords(cc.build_definitions) == set(cc.CommonCrawlComponent.model_fields)
    assert keys_of(queries={"a": {"zzz": 1}}) == QUERY | keywords(cc.pages) - {"shard"}
    assert keys_of(tables={"a": {"zzz": 1}}) == keywords(cc.scan) - {"name"} | {"rows", "subset", "query"}
    not_of_assets = {"recipes", "from_lock", "discard_sources", "reset"}
    assert keys_of(corpora={"a": {"zzz": 1}}) == keywords(cc.corpus) - not_of_assets | {"documents"}

    defs = cc.build_definitions(resource=resource, selection="all", subsets=["wet"])
    for job, asset in (("fetch", "wet"), ("extract", "documents")):
        flat = keywords(getattr(cc, job)) - {"selection"} | SELECTION - {"shard"}
        assert launchpad_keys(defs, asset) == flat | {"shrink"}


@pytest.fixture
def surfaces(origin, project, instance, dest):  # noqa: F811
    """Each extracts a sample with the options that it is given. It returns the data version, or raises."""
    origin.add_crawl(CRAWL)
    resource = cc.CommonCrawlResource(destination=str(dest))
    fixed = {"selection": {"sample": 2}, "discard_sources": True}

    def command(**options):
        words = ["extract", CRAWL, "wet", str(dest), "--sample", "2", "--discard-sources", "--json"]
        for name, value in options.items():
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
        done = CliRunner().invoke(main, words)
        if done.exit_code:
            raise cc.InputError(done.stderr)
        return json.loads(done.stdout)["data_version"]

    def in_an_asset(**options):
        with dg.build_asset_context(partition_key=CRAWL) as context:
            return resource.extract(context, "wet", **fixed, **options).data_version.value

    def materialize(built, config=None):
        result = built.run("documents", partition=CRAWL, config=config)
        if not result.success:
            raise cc.InputError(failure(result))
        return result.get_asset_materialization_events()[0].materialization.tags["dagster/data_version"]

    def component(**options):
        attributes = {"resource": {"destination": str(dest)}, "subsets": "wet", **fixed, **options}
        defs = cc.CommonCrawlComponent.resolve_from_yaml(json.dumps(attributes)).build_defs(None)
        add_crawls(instance, [CRAWL])
        return materialize(Project(instance, defs))

    return {
        "command": command,
        "function": lambda **options: cc.extract(CRAWL, "wet", dest, **fixed, **options).data_version,
        "resource": in_an_asset,
        "launchpad": lambda **options: materialize(project(**fixed), launchpad("documents", **options)),
        "factory": lambda **options: materialize(project(**fixed, **options)),
        "component": component,
    }


@pytest.mark.parametrize("languages", ["is,fo", ["isl", "fao"]])
def test_every_surface_takes_the_same_values(surfaces, dest, languages):
    options = {"languages": languages, "any_language": True, "min_length": 3, "details": True}
    versions = {name: run(**options) for name, run in surfaces.items()}
    assert len(set(versions.values())) == 1, versions
    assert versions["function"] != surfaces["function"]()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_length": -1}, "min_length must be a whole number of characters, not '-1'"),
        ({"languages": "eng,xx"}, "'xx' is not a language code"),
    ],
)
def test_every_surface_refuses_the_same_values(surfaces, origin, options, words):
    for run in surfaces.values():
        with pytest.raises((cc.InputError, dg.Failure), match=words):
            run(**options)
    assert origin.data_requests == []


def test_an_unknown_keyword_is_an_error_everywhere(surfaces, origin):
    for run in surfaces.values():
        with pytest.raises(Exception, match=r"min.lenght"):
            run(min_lenght=3)
    for make in (cc.Settings, lambda **wrong: cc.CommonCrawlResource(destination="x", **wrong)):
        with pytest.raises(cc.InputError, match=r"no 'treads'\. Did you mean threads"):
            make(treads=3)
    with pytest.raises(TypeError, match=r"fetch\(\) has no 'selecton'\. Did you mean selection"):
        cc.fetch(CRAWL, "wet", "x", selecton="all")
    with pytest.raises(TypeError, match=r"fetch\(\): missing a required argument: 'destination'"):
        cc.fetch(CRAWL, "wet")
    assert origin.data_requests == []


def test_a_flag_that_takes_one_value_refuses_two():
    done = CliRunner().invoke(main, ["fetch", CRAWL, "wet", "x", "--sample", "2", "--sample", "3"])
    assert done.exit_code == 2 and "give it once" in done.stderr


def test_a_corpus_takes_the_same_crawls_and_recipes_everywhere(origin, project, dest):  # noqa: F811
    corpora = {"web": {"crawls": f"{NEW}..latest"}, "mixed": {"crawls": [OLD, "last:1"]}}
    built = project(corpora=corpora, discard_sources=True, selection={"limit": 1})
    for crawl in (OLD, NEW, NEWER):
        origin.add_crawl(crawl, files=1)
        recipe = built.materialize("documents", crawl)["recipe"]
    expected = cc.corpus(dest, "web", crawls=f"{NEW}..latest", recipes=f"{recipe},{recipe}")
    assert list(expected.crawls) == [NEW, NEWER]
    assert built.materialize("web_corpus", None)["data_version"] == expected.data_version
    assert list(built.materialize("mixed_corpus", None)["documents"]["documents"]) == [OLD, NEWER]
    with dg.build_asset_context() as context:
        resource = cc.CommonCrawlResource(destination=str(dest))
        own = resource.corpus(context, "web", crawls=[NEW, NEWER], recipes=f"{recipe},{recipe}")
        assert own.value.data_version == expected.data_version
        elsewhere = cc.CommonCrawlResource(destination=str(dest.with_name("copy")))
        rebuilt = elsewhere.corpus(context, "web", from_lock=f"{expected.location}/corpus.lock")
        assert rebuilt.value.data_version == expected.data_version


def test_a_model_behaves_as_a_frozen_dataclass():
    query = cc.Query(domains="a.example,b.example")
    assert {query: 1}[pickle.loads(pickle.dumps(query))] == 1
    assert replace(query, limit=3) == cc.Query(domains=["a.example", "b.example"], limit=3) != query
    assert repr(cc.Selection(sample=2)).startswith("Selection(segment=None, part=None, days=None, sample=2")
    with pytest.raises(AttributeError):
        query.limit = 3


@pytest.mark.slow
def test_an_editor_knows_the_keywords_and_their_types(tmp_path):
    api = pytest.importorskip("mypy.api")
    right = [
        'cc.extract("latest", "wet", "d", languages="isl", selection=cc.Selection(sample=1)).documents_kept',
        'resource.corpus(context, "web", recipes=["a"], validation=0.1).value',
        'cc.build_definitions(resource=resource, selection="all", keep_last=2).assets',
        'cc.CommonCrawlComponent(resource={}, selection="all", keep_last=2)',
    ]
    wrong = [
        'cc.extract("latest", "wet", "d", langages="isl")',
        'cc.fetch("latest", "wet")',
        'resource.extract(context, "wet", min_length="3")',
        'cc.build_definitions(resource=resource, selection="all", details="yes")',
    ]
    head = ["import dagster as dg", "import cc_dagster as cc"]
    head += ["resource: cc.CommonCrawlResource", "context: dg.AssetExecutionContext"]
    (tmp_path / "program.py").write_text("\n".join([*head, *right, *wrong]))
    printed = api.run(["--follow-imports=silent", str(tmp_path / "program.py")])[0]
    lines = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert lines == {len(head) + len(right) + n + 1 for n in range(len(wrong))}, printed
