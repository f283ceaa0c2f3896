<?xml version="1.0" encoding="UTF-8"?>
<!-- The package's own executables load this. The segment of 24 MB holds all the images that the node makes of a
     1920x1080 frame, and two such segments fit in the 64 MB of shared memory that Docker gives a container.
     The built-in transports stay on, so other hosts are reached as usual. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shm</transport_id>
      <type>SHM</type>
      <segment_size>25165824</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shm</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
