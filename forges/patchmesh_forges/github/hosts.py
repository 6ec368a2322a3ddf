"""The name under which `patchmesh.evaluation.running` imports `leading_links`."""

from patchmesh_domain.task.forge_hosts import leading_links

link_in = leading_links
