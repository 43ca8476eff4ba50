# Removes what `make install` wrote. Package directories are removed recursively, to include their caches.
file(STRINGS install_manifest.txt installed_paths ENCODING UTF-8)
foreach(path ${installed_paths})
    file(REMOVE "$ENV{DESTDIR}${path}")
    if(path MATCHES "^(.*/(fsei_core|fsei_training|fsei_cli|gnuradio/fsei))/__init__\\.py$")
        file(REMOVE_RECURSE "$ENV{DESTDIR}${CMAKE_MATCH_1}")
    endif()
endforeach()
