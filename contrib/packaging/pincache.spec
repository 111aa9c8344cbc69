# Build with `make rpm`, or with `rpmbuild -tb` on the tarball of `make dist`.
#   --without openmpi                omits the components
#   --define 'openmpi_prefix DIR'    builds them for the Open MPI under DIR
# The compiler must be GCC 16. If that is not the default, set CC in the environment.
%bcond_without openmpi

%if 0%{?rhel} || 0%{?fedora}
%{!?openmpi_prefix:%global openmpi_prefix %{_libdir}/openmpi}
%endif

Name:           pincache
Version:        0.1.0
Release:        1%{?dist}
Summary:        Memory-registration cache that is never stale
# rpmbuild requires this tag. The project has named no licence.
License:        Unspecified
Source0:        %{name}-%{version}.tar.gz

# On other systems, such as Debian, the RPM database does not list what is installed.
%if 0%{?rhel} || 0%{?fedora}
BuildRequires:  make
BuildRequires:  libev-devel
BuildRequires:  lowdown
BuildRequires:  pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(libnl-route-3.0)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  pkgconfig(yajl)
BuildRequires:  uthash-devel
%if %{with openmpi}
BuildRequires:  openmpi-devel
%endif
%if 0%{?rhel} != 8
BuildRequires:  pkgconfig(liburing) >= 2.2
%endif
%endif

%description
Keeps RDMA registrations for reuse, and drops them when their memory changes.
This package has the cache, its verbs library, the byte transfer layer, the
tools and the manual.

%package devel
Summary:        Headers, man pages and examples of pincache
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description devel
What a program needs to be built against the pincache libraries.

%if %{with openmpi}
%package openmpi
Summary:        Components of pincache for Open MPI
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description openmpi
A BTL, a one-sided component and a registration cache, installed where mpirun
finds them with no variable set.
%endif

%prep
%autosetup

%build
# RHEL 8's kernel has no usable io_uring.
%configure --docdir=%{_defaultdocdir}/%{name} %{?configure_options} \
%if 0%{?rhel} == 8
    --without-io-uring \
%endif
%if %{with openmpi}
    --with-openmpi%{?openmpi_prefix:=%{openmpi_prefix}} --with-mcadir=system
%else
    --without-openmpi
%endif
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
# An installation in the system's directories needs no module.
rm -r %{buildroot}%{_datadir}/modulefiles
find %{buildroot} -name 'mca_*.so' -printf '/%%P\n' >components.list

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%{_bindir}/pincache-info
%{_bindir}/pincache-report
%{_libdir}/libpincache*.so.*
%{_mandir}/man[17]/*
%doc %{_defaultdocdir}/%{name}
%exclude %{_defaultdocdir}/%{name}/examples

%files devel
%{_includedir}/pincache
%{_libdir}/libpincache*.so
%{_libdir}/cmake/pincache
%{_libdir}/pkgconfig/*
%{_mandir}/man3/*
%doc %{_defaultdocdir}/%{name}/examples

%if %{with openmpi}
%files openmpi -f components.list
%{_bindir}/pincache-check
%endif
