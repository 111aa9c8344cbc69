# Spack defines the imported modules only when it loads a recipe.
# mypy: ignore-errors
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import *


class Pincache(AutotoolsPackage):
    """A memory-registration cache that is never stale, and components for Open MPI."""

    # No release has a URL. Run `spack dev-build pincache@0.1.0` in the source directory.
    manual_download = True
    url = "file:///pincache-0.1.0.tar.gz"
    version("0.1.0")

    variant("btl", default=True, description="Build the BTL and the tools, not only the cache")
    variant("verbs", default=True, when="+btl", description="Build for RDMA devices")
    variant("io_uring", default=True, when="+btl", description="Let the tcp transport pin memory")
    variant("openmpi", default=True, when="+btl", description="Build the components for Open MPI")

    requires("platform=linux")
    requires("%gcc@16:", msg="the sources are C23")

    depends_on("c", type="build")
    # A git clone has no configure script.
    depends_on("autoconf", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("pkgconfig", type="build")

    with when("+btl"):
        depends_on("libev")
        depends_on("libevent")
        depends_on("uthash", type="build")
        depends_on("yajl@2:")
    depends_on("rdma-core@35:", when="+verbs")
    depends_on("libnl@3.3:", when="+verbs")
    depends_on("liburing@2.2:", when="+io_uring")
    depends_on("openmpi@4.1:5.0", when="+openmpi")

    def configure_args(self) -> list[str]:
        if self.spec.satisfies("~btl"):
            return ["--enable-cache-only"]
        return [
            *self.with_or_without("verbs"),
            *self.with_or_without("io-uring", variant="io_uring"),
            *self.with_or_without("openmpi", activation_value="prefix"),
            f"--with-mcadir={self.prefix.lib.pincache.openmpi}",
        ]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+openmpi"):
            env.prepend_path("OMPI_MCA_mca_base_component_path", self.prefix.lib.pincache.openmpi)
            env.append_path("OMPI_MCA_mca_base_component_path", "SYSTEM_DEFAULT")
        # Open MPI 5 passes its component path on to PMIx, unless PMIx has one of its own.
        if self.spec.satisfies("+openmpi ^openmpi@5:"):
            provider = self.spec["pmix" if self.spec.satisfies("^pmix") else "openmpi"]
            env.set("PMIX_MCA_mca_base_component_path", provider.prefix.lib.pmix)
