EXTRA_DIST += tests/gpu/declarations.c tests/gpu/declarations.sh tests/gpu/mpi.sh

FAKE_CUDA_FILES = tests/gpu/cuda_api.h tests/gpu/fake_cuda.c tests/gpu/fake_cuda.h \
    tests/gpu/fake_memory.c tests/gpu/fake_memory.h
check_LTLIBRARIES += tests/gpu/libcuda.la tests/gpu/old/libcuda.la
tests_gpu_libcuda_la_SOURCES = $(FAKE_CUDA_FILES)
tests_gpu_libcuda_la_LDFLAGS = -version-info 1 -rpath /nowhere
tests_gpu_old_libcuda_la_SOURCES = $(FAKE_CUDA_FILES)
tests_gpu_old_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) -DOLD_DRIVER
tests_gpu_old_libcuda_la_LDFLAGS = $(tests_gpu_libcuda_la_LDFLAGS)

# Hidden from libtool, which would add its directory to the search path. The same programs can then
# run on a real driver.
LINK_CUDA = -Wl,--push-state,--no-as-needed,tests/gpu/.libs/libcuda.so,--pop-state

check_PROGRAMS += tests/gpu/test_cache
tests_gpu_test_cache_SOURCES = tests/gpu/fixture.c tests/gpu/fixture.h tests/gpu/test_cache.c
tests_gpu_test_cache_LDADD = libpincache.la
tests_gpu_test_cache_LDFLAGS = -no-install $(LINK_CUDA)
EXTRA_tests_gpu_test_cache_DEPENDENCIES = tests/gpu/libcuda.la

TESTS += tests/gpu/fake_driver.sh
EXTRA_DIST += tests/gpu/fake_driver.sh tests/gpu/torch_client.py tests/gpu/real_driver.sh

# All that the tests need on a machine with a GPU, which may be another one.
gpu-tests: tests/gpu/test_cache
	$(MKDIR_P) $@
	cp -L tests/gpu/test_cache .libs/libpincache.so.1 $(srcdir)/tests/gpu/torch_client.py \
	    $(srcdir)/tests/gpu/real_driver.sh $@
	touch $@
CLEANFILES += gpu-tests/*
check-gpu: gpu-tests
	gpu-tests/real_driver.sh

if HAVE_OPENMPI
EXTRA_PROGRAMS += tests/gpu/mpi_buffers
CLEANFILES += tests/gpu/mpi_buffers$(EXEEXT)
tests_gpu_mpi_buffers_CFLAGS = $(MPI_TEST_CFLAGS)
tests_gpu_mpi_buffers_LDADD = $(MPI_TEST_LIBS)
tests_gpu_mpi_buffers_LDFLAGS = $(LINK_CUDA)
EXTRA_tests_gpu_mpi_buffers_DEPENDENCIES = tests/gpu/libcuda.la tests/mpi/libharness.la

if HAVE_VERBS
check_LTLIBRARIES += tests/gpu/fake_adapter.la
tests_gpu_fake_adapter_la_LDFLAGS = $(TEST_MODULE_LDFLAGS) $(LINK_CUDA)
tests_gpu_fake_adapter_la_LIBADD = $(IBVERBS_LIBS)
EXTRA_tests_gpu_fake_adapter_la_DEPENDENCIES = tests/gpu/libcuda.la

# It needs a CUDA-aware Open MPI.
check-mpi-gpu: $(mca_LTLIBRARIES) tests/gpu/mpi_buffers tests/gpu/old/libcuda.la \
    tests/gpu/fake_adapter.la
	MPIRUN="$(MPIRUN)" $(srcdir)/tests/gpu/mpi.sh
	MPIRUN="$(MPIRUN)" $(srcdir)/tests/gpu/mpi.sh --verbs
endif
endif
