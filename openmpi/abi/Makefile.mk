if HAVE_OPENMPI
openmpi_libcomponent_la_SOURCES += openmpi/abi/base.h openmpi/abi/btl.h openmpi/abi/communicator.h \
    openmpi/abi/component.h openmpi/abi/convertor.h openmpi/abi/handles.h openmpi/abi/object.h \
    openmpi/abi/osc.h openmpi/abi/probe.c openmpi/abi/probe.h openmpi/abi/process.h \
    openmpi/abi/rcache.h openmpi/abi/variable.h
openmpi_mca_osc_pincache_la_SOURCES += openmpi/abi/probe_handles.c
endif
