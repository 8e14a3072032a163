"""Where an asset of documents, or a table, gets its whole files: from their asset, or by itself."""

from dataclasses import dataclass

import dagster as dg

from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.selection import Selection, selection_record
from cc_dagster.migration import open_destination
from cc_dagster.orchestration.assets.downloads import describe_size
from cc_dagster.orchestration.assets.job_assets import Arguments
from cc_dagster.orchestration.launchpad import choose_selection, typed_names
from cc_dagster.orchestration.namespace import DownloadSpec, Namespace
from cc_dagster.orchestration.recorded import is_removed, latest_materializations, removed_partition
from cc_dagster.orchestration.step import Step
from cc_dagster.sources.base import Sources
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.sources.stored import StoredSources


@dataclass(frozen=True)
class SourceFiles:
    namespace: Namespace
    download: DownloadSpec
    are_discarded: bool

    @property
    def stored(self) -> dg.AssetKey:
        return self.namespace.key(self.download.asset_name)

    @property
    def upstream(self) -> dg.AssetKey:
        """An asset that downloads for itself must not let "materialize upstream" fill the disk."""
        return self.origin_spec().key if self.are_discarded else self.stored

    def origin_spec(self) -> dg.AssetSpec:
        return dg.AssetSpec(
            self.namespace.key(f"{self.download.asset_name}_at_origin"),
            group_name=self.namespace.group_name,
            description=f"Common Crawl's own {self.download.name} files. There is nothing to materialize "
            "here: the assets below download them, read them and delete them as they go.",
        )

    def describe(self) -> str:
        how = "which it downloads and deletes as it goes" if self.are_discarded else "once they are stored"
        return f"the {self.download.name} files, {how}. {describe_size(self.download)}"

    def choose(self, step: Step, options: Arguments) -> Arguments:
        """The run's options, with the destination and what `sources` needs."""
        if not options["discard_sources"]:
            return {**options, **self._stored_partition(step)}
        selection = choose_selection(step, self.download.selection, self.download.subset, self.stored)
        return {**options, "destination": step.store.root, "selection": selection_record(selection)}

    def sources(self, arguments: Arguments) -> Sources:
        allow_missing = arguments["allow_missing"]
        if not arguments["discard_sources"]:
            return StoredSources(**arguments["stored"], allow_missing=allow_missing)
        selection = Selection(**arguments["selection"])
        return DownloadedSources(selection=selection, discard=True, allow_missing=allow_missing)

    def _stored_partition(self, step: Step) -> Arguments:
        """The files of the download asset's partition, with a warning for each value that they override."""
        context = step.context
        name = self.stored.to_user_string()
        typed = typed_names(context.op_config, self.download.selection)
        if typed:
            step.warn(
                f"`{'`, `'.join(typed)}` has no effect here, because this asset reads whatever {name} holds. "
                f"Set it on {name} and materialize that first, or set `discard_sources: true`."
            )
        found = latest_materializations(context.instance, self.stored, [step.partition])[step.partition]
        if found["destination"] != step.store.root:
            step.warn(
                f"`destination` has no effect here, because this asset is stored beside its sources, in "
                f"{found['destination']}. Materialize {name} into {step.store.root} first, or set "
                "`discard_sources: true`."
            )
        store = open_destination(found["destination"], step.settings, writes=True)
        if is_removed(store, step.crawl, self.download.subset, found):
            raise removed_partition(self.stored, step.partition)
        files = plural(found["dagster/partition_row_count"], "file")
        context.log.info(f"Taking the {files} of {name}, {human_size(found['size_gb'] * 1e9)} in all.")
        stored = {"version": found["data_version"], "files_listed": found["files_listed"]}
        return {"destination": found["destination"], "stored": stored}
